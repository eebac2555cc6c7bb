from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from uda_bench.cli import parameters as shared


def export(
    context: Context,
    run_dir: Annotated[Path, Argument(metavar="RUN_DIR", help="The directory of a finished run.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The .pt2 or .onnx file to write.")
    ] = Path("model.pt2"),
    plugins: shared.Plugins = None,
    data: shared.Data = None,
    cache: shared.Cache = None,
) -> None:
    """Write a run's model to a file that works without uda-bench."""
    from uda_bench import api
    from uda_bench.utils.outputs import is_standard_output

    api.export(**shared.get_api_keywords(context))
    if not is_standard_output(output):
        print(output)
