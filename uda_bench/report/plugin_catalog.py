"""Describe the registered plugins for `uda-bench list`."""

import dataclasses
from textwrap import TextWrapper
from typing import Any

from pydantic_core import to_jsonable_python

from uda_bench.config.rules import NON_VALIDATOR_RULES
from uda_bench.plugins.options import parse_options
from uda_bench.plugins.registry import METHODS, REGISTRIES, VALIDATORS, Plugin
from uda_bench.utils.errors import create_unknown_name_error

type Entry = dict[str, Any]

LINE_WIDTH = 100


def list_plugin_entries(kind: str) -> list[Entry]:
    if not (registry := REGISTRIES.get(kind) or REGISTRIES.get(f"{kind}s")):
        raise create_unknown_name_error("kind of plugin", kind, REGISTRIES)
    entries = [
        {"name": name, "description": plugin.description, "details": plugin.details}
        | ({"options": _describe_options(plugin)} if registry is METHODS else {})
        for name, plugin in sorted(registry.all().items())
    ]
    builtin_rules = NON_VALIDATOR_RULES.items() if registry is VALIDATORS else ()
    return entries + [
        {"name": name, "description": text, "details": ""} for name, text in builtin_rules
    ]


def format_plugin_entries(entries: list[Entry]) -> str:
    margin = " " * (max(len(entry["name"]) for entry in entries) + 2)

    def wrap_text(prefix: str, text: str) -> list[str]:
        wrapper = TextWrapper(LINE_WIDTH, prefix, " " * len(prefix), break_on_hyphens=False)
        return wrapper.wrap(text) or [prefix.rstrip()]

    lines = []
    for entry in entries:
        lines += wrap_text(entry["name"].ljust(len(margin)), entry["description"])
        if entry["details"]:
            lines += wrap_text(margin, entry["details"])
        for option in entry.get("options", []):
            assignment = f"{option['name']}={option['default']}"
            search = f" (try {format_search_space(option['search'])})" if option["search"] else ""
            lines += wrap_text(f"{margin}  {assignment:<22} ", option["help"] + search)
    return "\n".join(lines)


def format_search_space(search: Entry) -> str:
    if "range" in search:
        return "{:g} to {:g}".format(*search["range"])
    return ", ".join(map(str, search["choices"]))


def _describe_options(method: Plugin) -> list[Entry]:
    def describe_search_space(values: object) -> Entry | None:
        kind = "range" if isinstance(values, tuple) else "choices"
        return {kind: to_jsonable_python(values)} if values else None

    defaults = parse_options(method.name, method.factory, {})
    return [
        {
            "name": field.name,
            "default": to_jsonable_python(getattr(defaults, field.name)),
            "help": field.metadata.get("help", ""),
            "search": describe_search_space(field.metadata.get("search")),
        }
        for field in dataclasses.fields(defaults)
    ]
