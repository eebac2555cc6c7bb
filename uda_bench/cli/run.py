from typing import Annotated

import typer

from uda_bench.cli import parameters as shared
from uda_bench.cli.assignments import parse_method_options, parse_settings
from uda_bench.utils.constants import DEFAULT_RESULTS


def run(
    context: typer.Context,
    method: Annotated[str, typer.Option(metavar="NAME", help="See `uda-bench list methods`.")],
    pair: Annotated[
        str | None, typer.Option(metavar="NAME", help="See `uda-bench list pairs`.")
    ] = None,
    source: shared.Source = None,
    target: shared.Target = None,
    target_test: shared.TargetTest = None,
    image_size: shared.ImageSize = None,
    mirror: shared.Mirror = None,
    protocol: shared.Protocol = None,
    backbone: shared.Backbone = None,
    weights: shared.Weights = None,
    augment: shared.Augment = None,
    steps: shared.Steps = None,
    batch_size: shared.BatchSize = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed.")] = 0,
    select: shared.Select = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="Set a method's option. Repeatable."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--setting", metavar="KEY=VALUE", help="Override a protocol's setting. Repeatable."
        ),
    ] = None,
    plugins: shared.Plugins = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    threads: shared.Threads = None,
    data: shared.Data = None,
    cache: shared.Cache = None,
    results: shared.Results = DEFAULT_RESULTS,
    json: Annotated[bool, typer.Option("--json", help="Print the record as JSON.")] = False,
) -> None:
    """Train one method on a pair, or on your own images.

    A finished run is reused, and a stopped one resumes.
    """
    options = parse_method_options(assignments, [method]).get(method)
    keywords = shared.get_api_keywords(context, "assignments", "json")
    keywords["settings"] = parse_settings(settings)

    from uda_bench import api
    from uda_bench.report.summary import format_run_summary
    from uda_bench.utils.memory import keep_freed_memory

    keep_freed_memory()
    record = api.run(options=options, **keywords)
    if json:
        print(record.to_json())
    elif record.status == "finished":
        print(format_run_summary(record))
    raise typer.Exit(0 if record.status == "finished" else 1)
