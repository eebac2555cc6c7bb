from typing import Annotated

import typer
from typer import Option

from uda_bench.cli import parameters as shared
from uda_bench.cli.assignments import (
    parse_assignments,
    parse_method_options,
    parse_settings,
    split_values,
)
from uda_bench.utils.constants import DEFAULT_RESULTS
from uda_bench.utils.names import split_names

_SlurmOption = Annotated[str | None, Option(metavar="TEXT", help="Passed to sbatch.")]
_SLURM_OPTIONS = "partition", "account", "time"


def compare(
    context: typer.Context,
    sweep: Annotated[
        str | None,
        typer.Argument(metavar="[SWEEP]", help="A TOML file, french2018-table1 or roy2019-table1."),
    ] = None,
    methods: Annotated[
        list[str] | None, Option(metavar="A,B", help="See `uda-bench list methods`.")
    ] = None,
    pairs: Annotated[
        list[str] | None,
        Option(
            metavar="X,Y",
            help="Names or patterns, such as 'officehome-*'. See `uda-bench list pairs`.",
        ),
    ] = None,
    source: shared.Source = None,
    target: shared.Target = None,
    target_test: shared.TargetTest = None,
    image_size: shared.ImageSize = None,
    mirror: shared.Mirror = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="The number of seeds. Default: 3.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The first seed.")] = None,
    protocol: shared.Protocol = None,
    backbone: shared.Backbone = None,
    weights: shared.Weights = None,
    augment: Annotated[
        list[str] | None, Option(metavar="A,B", help="The augmentations to sweep.")
    ] = None,
    steps: shared.Steps = None,
    batch_size: shared.BatchSize = None,
    select: shared.Select = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="METHOD.OPTION=A,B", help="Set or sweep an option. Repeatable."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--setting", metavar="KEY=A,B", help="Override or sweep a setting. Repeatable."),
    ] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Search each method's options in N trials.")
    ] = None,
    rank_by: shared.RankBy = None,
    plugins: shared.Plugins = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and their cost.")] = False,
    executor: Annotated[str, Option(metavar="NAME", help="local, ray or slurm.")] = "local",
    jobs: Annotated[int | None, Option(metavar="N", help="The number of concurrent runs.")] = None,
    threads: shared.Threads = None,
    gpus: Annotated[int | None, Option(metavar="N", help="GPUs per run, on Ray or Slurm.")] = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The Ray head's address.")
    ] = None,
    partition: _SlurmOption = None,
    account: _SlurmOption = None,
    time: _SlurmOption = None,
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="OPTION=VALUE", help="Another sbatch option, such as mem=16G."),
    ] = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    data: shared.Data = None,
    cache: shared.Cache = None,
    results: shared.Results = DEFAULT_RESULTS,
    format: Annotated[str, Option(metavar="NAME", help=shared.FORMATS)] = "text",
    published: shared.Published = False,
    json: Annotated[bool, Option("--json", help="Print the records, not a table.")] = False,
) -> None:
    """Train several methods and print their table.

    Finished runs are reused, stopped ones resume, and a failed one does not stop the rest.
    """
    from uda_bench import api
    from uda_bench.report.formats import get_formatter
    from uda_bench.report.layout import render_section
    from uda_bench.report.query import TableQuery
    from uda_bench.report.sections import build_sections
    from uda_bench.sweep.cost_estimate import estimate_sweep_cost, format_cost_estimates
    from uda_bench.utils.memory import keep_freed_memory

    format_tables = get_formatter(format)
    variants = {
        method: {option: split_values(values) for option, values in options.items()}
        for method, options in parse_method_options(assignments, split_names(methods)).items()
    }
    keywords = shared.get_api_keywords(context, "assignments", "format", "published", "json")
    slurm = {name: keywords.pop(name) for name in _SLURM_OPTIONS if name in keywords}
    slurm |= parse_assignments("--sbatch", keywords.pop("sbatch", []), "OPTION=VALUE")
    keywords["settings"] = parse_settings(settings)
    keep_freed_memory()
    runner = api.create_sweep_runner(options=variants, slurm=slurm, **keywords)
    if dry_run:
        return print(
            format_cost_estimates(
                estimate_sweep_cost(runner), runner.executor_config.resources.jobs
            )
        )

    records = [record for record in runner.run() if not record.is_trial]
    if json:
        print("[" + ",\n".join(record.to_json() for record in records) + "]")
    else:
        sections = build_sections(records, TableQuery(select, published, rank_by=runner.rule))
        print(format_tables([*map(render_section, sections)]), end="")
    raise typer.Exit(0 if all(record.status == "finished" for record in records) else 1)
