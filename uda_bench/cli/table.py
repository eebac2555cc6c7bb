from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from uda_bench.cli import parameters as shared
from uda_bench.utils.constants import DEFAULT_RESULTS
from uda_bench.utils.errors import UserError

_FORMAT_BY_SUFFIX = {
    "": "text",
    ".txt": "text",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".json": "json",
    ".html": "html",
}


def table(
    context: typer.Context,
    results: shared.StoredResults = DEFAULT_RESULTS,
    format: Annotated[
        str | None, Option(metavar="NAME", help=f"{shared.FORMATS} Default: by FILE's suffix.")
    ] = None,
    select: shared.Select = None,
    rank_by: shared.RankBy = None,
    against: shared.Against = None,
    methods: shared.OnlyMethods = None,
    pairs: shared.OnlyPairs = None,
    protocols: shared.OnlyProtocols = None,
    augmentations: shared.OnlyAugmentations = None,
    sort: shared.Sort = "given",
    published: shared.Published = False,
    all_versions: shared.AllVersions = False,
    rules: Annotated[
        bool, Option("--rules", help="Show what each selection rule loses against the oracle.")
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the table to this file.")
    ] = None,
) -> None:
    """Print the table of all runs in a results directory."""
    from uda_bench import report
    from uda_bench.utils.outputs import validate_output_path, write_output

    suffix = output.suffix.lower() if output else ""
    if not (format := format or _FORMAT_BY_SUFFIX.get(suffix)):
        raise UserError(f"No format has the suffix {suffix}. Try .csv, .md or .tex, or --format.")
    if output:
        # With --format, a new file may have any suffix.
        suffixes = _FORMAT_BY_SUFFIX if output.exists() else [suffix]
        validate_output_path(output, suffixes, [results])
    text = report.table(format=format, **shared.get_api_keywords(context, "format", "output"))
    if output:
        write_output(output, text.encode())
    else:
        print(text, end="")
