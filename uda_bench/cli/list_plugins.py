from typing import Annotated

import typer

from uda_bench.cli import parameters as shared


def list_plugins(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="methods, backbones, pairs, protocols, augmentations, optimizers, schedules or "
            "validators.",
        ),
    ],
    plugins: shared.Plugins = None,
    json: Annotated[bool, typer.Option("--json", help="Print a JSON array of objects.")] = False,
) -> None:
    """List the methods, pairs and other plugins."""
    from json import dumps

    from uda_bench.plugins.loading import load_plugins
    from uda_bench.report.plugin_catalog import format_plugin_entries, list_plugin_entries

    load_plugins(plugins or [])
    entries = list_plugin_entries(kind)
    print(dumps(entries, indent=2) if json else format_plugin_entries(entries))
