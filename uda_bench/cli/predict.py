import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from uda_bench.cli import parameters as shared

_OUTPUT_SUFFIXES = ".csv", ".txt", ""
_INSPECTED_BYTE_COUNT = 1 << 16


def predict(
    context: Context,
    run_dirs: Annotated[
        list[Path],
        Argument(metavar="RUN_DIR...", help="Run directories. Several runs form an ensemble."),
    ],
    images: Annotated[
        Path, Argument(metavar="IMAGES", help="An image, directory, list file or archive.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The CSV file to write. Default: stdout."),
    ] = None,
    views: Annotated[
        int | None, Option(metavar="N", help="Average the predictions of N augmented views.")
    ] = None,
    plugins: shared.Plugins = None,
    device: shared.Device = "auto",
    data: shared.Data = None,
    cache: shared.Cache = None,
) -> None:
    """Classify images with a finished run, and print a CSV row for each."""
    from uda_bench import api
    from uda_bench.inference.predictions import COLUMNS
    from uda_bench.utils import console
    from uda_bench.utils.memory import keep_freed_memory
    from uda_bench.utils.outputs import write_output
    from uda_bench.utils.spreadsheet import encode_csv, format_csv

    if output:
        _validate_predictions_path(output, encode_csv([COLUMNS]), [images, *(plugins or [])])
    keep_freed_memory()
    predictions = api.classify_images(**shared.get_api_keywords(context, "output"))
    rows = [COLUMNS, *predictions.to_rows()]
    if output:
        write_output(output, encode_csv(rows))
        console.log_info(f"Wrote {len(rows) - 1:,} rows to {output}")
    else:
        print(format_csv(rows), end="")
    if predictions.accuracy is not None:
        console.log_info(f"Accuracy against their labels: {predictions.accuracy:.2f}%")


def _validate_predictions_path(path: Path, header: bytes, inputs: list[Path]) -> None:
    """Also refuse an existing table without `header`: it may be the images' label list."""
    from uda_bench.data.images.directories import METADATA_FILE_NAMES
    from uda_bench.utils.errors import UserError
    from uda_bench.utils.outputs import create_overwrite_error, is_stream, validate_output_path

    if path.name in METADATA_FILE_NAMES:
        raise UserError(
            f"Output {path} would be read as the true labels of its directory. Choose another name."
        )
    validate_output_path(path, _OUTPUT_SUFFIXES, inputs)
    if path.is_file() and not is_stream(path):
        with path.open("rb") as file:
            content = file.read(_INSPECTED_BYTE_COUNT)
        has_several_fields = re.search(rb"[,;|\t\r\n]", content.strip())
        if has_several_fields and not content.startswith(header):
            raise create_overwrite_error(path, "a file that `predict` did not write")
