from pathlib import Path
from typing import Annotated

from typer import Context, Option

from uda_bench.cli import parameters as shared
from uda_bench.utils.constants import DEFAULT_RESULTS


def report(
    context: Context,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The HTML file to write.")
    ] = Path("report.html"),
    results: shared.StoredResults = DEFAULT_RESULTS,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also save each figure in this directory.")
    ] = None,
    figure_format: Annotated[str, Option(metavar="NAME", help="pdf, svg or png.")] = "pdf",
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
) -> None:
    """Write the tables and their figures as one web page."""
    from uda_bench.report import write_report
    from uda_bench.utils.outputs import is_standard_output

    write_report(**shared.get_api_keywords(context))
    if not is_standard_output(output):
        print(output)
