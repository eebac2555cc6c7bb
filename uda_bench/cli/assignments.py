"""Parsing the KEY=VALUE arguments of --set, --setting and --sbatch."""

import json
import re

from uda_bench.utils.errors import UserError


def parse_assignments(flag: str, assignments: list[str] | None, form: str) -> dict[str, str]:
    """Return each argument's value by its key. `form` describes the syntax in errors."""
    values: dict[str, str] = {}
    for assignment in assignments or []:
        key, _, value = (part.strip() for part in assignment.partition("="))
        if not (key and value):
            raise UserError(f"{flag} {assignment} is not of the form {form}.")
        if key in values:
            raise UserError(f"{flag} gives {key} twice. `compare` takes several as {key}=A,B.")
        values[key] = value
    return values


def parse_method_options(
    assignments: list[str] | None, methods: list[str] | None
) -> dict[str, dict[str, str]]:
    """Group `--set [METHOD.]OPTION=VALUE` by method. METHOD is optional if there is only one."""
    methods = methods or []  # A sweep file may name them instead.
    form = "OPTION=VALUE" if len(methods) == 1 else "METHOD.OPTION=VALUE"
    options: dict[str, dict[str, str]] = {}
    for key, value in parse_assignments("--set", assignments, form).items():
        method, _, option = key.rpartition(".")
        if not (option and (method or len(methods) == 1)):
            raise UserError(f"--set {key}={value} is not of the form {form}.")
        if (method := method or methods[0]) not in methods and methods:
            raise UserError(f"--set {key}={value} is for {method}, which is not being run.")
        if option in options.setdefault(method, {}):
            raise UserError(f"--set gives {method}.{option} twice.")
        options[method][option] = value
    return options


def parse_settings(assignments: list[str] | None) -> dict[str, list[object]]:
    """Return the values of each `--setting KEY=A,B`. `Settings` converts scalars from text."""
    return {
        key: [_parse_setting_value(key, value) for value in split_values(values)]
        for key, values in parse_assignments("--setting", assignments, "KEY=VALUE").items()
    }


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside square brackets and braces."""
    values, depth = [""], 0
    for token in re.split(r"([][{},])", text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def _parse_setting_value(key: str, text: str) -> object:
    try:
        return json.loads(text) if text.startswith(("[", "{")) else text
    except json.JSONDecodeError as error:
        raise UserError(f"--setting {key}={text} is not valid JSON: {error.msg}.") from None
