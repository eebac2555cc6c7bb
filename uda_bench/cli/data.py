from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal as format_size

from uda_bench.cli import parameters as shared

app = typer.Typer(
    help="Find, download and preview datasets, and manage the cache.", no_args_is_help=True
)


@app.command()
def status(data: shared.Data = None, cache: shared.Cache = None) -> None:
    """Show which datasets are available."""
    from uda_bench.data.published.datasets import DATASET_SPECS
    from uda_bench.data.store import DataStore

    store = DataStore(data, cache)
    print(f"Data:  {store.data}\nCache: {store.cache}\n")
    for name in DATASET_SPECS:
        _print_status(name, *store.get_status(name))


@app.command()
def get(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Datasets, pairs or patterns.")
    ],
    data: shared.Data = None,
    cache: shared.Cache = None,
) -> None:
    """Download and decode datasets ahead of a run."""
    from uda_bench.data.catalog import resolve_dataset_names
    from uda_bench.data.store import DataStore

    store = DataStore(data, cache)
    for name in resolve_dataset_names(names):
        store.load(name)
        _print_status(name, *store.get_status(name))


@app.command()
def preview(
    context: typer.Context,
    pairs: Annotated[
        str | None, typer.Argument(metavar="[PAIR]", help="See `uda-bench list pairs`.")
    ] = None,
    source: shared.Source = None,
    target: shared.Target = None,
    image_size: shared.ImageSize = None,
    mirror: shared.Mirror = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Output image. Default: PAIR.png."),
    ] = None,
    augment: shared.Augment = None,
    plugins: shared.Plugins = None,
    data: shared.Data = None,
    cache: shared.Cache = None,
) -> None:
    """Save a figure of a pair's images and their augmented views."""
    from uda_bench import api
    from uda_bench.data.preview import validate_preview_path, write_preview
    from uda_bench.report.model import BASELINE_METHOD
    from uda_bench.utils.outputs import is_standard_output

    if output:
        validate_preview_path(output)
    runner = api.create_sweep_runner(
        methods=BASELINE_METHOD, **shared.get_api_keywords(context, "output")
    )
    config = runner.configs[0]
    output = output or Path(f"{config.pair}.png")
    write_preview(config.pair, runner.pairs[config], config.settings.augment, output)
    if not is_standard_output(output):
        print(output)


@app.command("cache")
def list_cache(cache: shared.Cache = None) -> None:
    """List the cache's entries with their size and origin."""
    from uda_bench.data.cache_inventory import list_entries
    from uda_bench.data.store import DataStore

    cache_directory = DataStore(cache=cache).cache
    entries = list_entries(cache_directory)
    for entry in entries:
        origin = ", ".join(entry.origins) or "unknown origin"
        if not entry.is_rebuildable:
            origin = "arrays that a stored run reads: never pruned"
        print(f"{format_size(entry.byte_count):>10}  {entry.directory.name}  {origin}")
    total = format_size(sum(entry.byte_count for entry in entries))
    print(f"{total} in {len(entries):,} entries of {cache_directory}")


@app.command()
def prune(
    stale: Annotated[
        bool, typer.Option("--stale", help="Keep the entries whose origin still exists.")
    ] = False,
    cache: shared.Cache = None,
) -> None:
    """Delete the cache entries that can be rebuilt. Other files are kept."""
    from uda_bench.data.cache_inventory import prune_entries
    from uda_bench.data.store import DataStore

    deleted = prune_entries(DataStore(cache=cache).cache, only_stale=stale)
    total = format_size(sum(entry.byte_count for entry in deleted))
    print(f"Deleted {total} in {len(deleted):,} entries.")


def _print_status(name: str, state: str, details: str) -> None:
    print(f"{name:<20}{state:<10}{details}".rstrip())
