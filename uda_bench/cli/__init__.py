"""The command line. Commands import their dependencies lazily, so that --help is fast."""

import io
import signal
import sys
from typing import Annotated, NoReturn

import typer

from uda_bench.cli import (
    check,
    compare,
    data,
    export,
    list_plugins,
    new,
    predict,
    report,
    run,
    table,
)
from uda_bench.cli.strict_options import refuse_repeated_options
from uda_bench.utils.constants import __version__
from uda_bench.utils.errors import UserError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(compare.compare)
app.command()(table.table)
app.command()(report.report)
app.command()(predict.predict)
app.command()(export.export)
app.command("list")(list_plugins.list_plugins)
app.command()(new.new)
app.command()(check.check)
app.add_typer(data.app, name="data")
refuse_repeated_options(app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"uda-bench {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Compare unsupervised domain adaptation methods under one enforced protocol.

    Start with: uda-bench run --method se --pair fonts-optdigits
    """


def main() -> None:
    # SystemExit unwinds the stack, which releases locks and deletes temporary files.
    signal.signal(
        signal.SIGTERM, lambda *_: _exit_with_error("Stopped by SIGTERM.", 128 + signal.SIGTERM)
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="uda-bench")
    except UserError as error:
        _exit_with_error(str(error), 2)
    except OSError as error:
        from uda_bench.utils.files import is_out_of_space

        hint = "Check the path and its permissions."
        if is_out_of_space(error):
            hint = "Free some space, and repeat the command. A run resumes from its last save."
        location = f": {error.filename}" if error.filename else ""
        _exit_with_error(f"{error.strerror or error}{location}\n{hint}", 1)


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    from uda_bench.utils import console

    console.log_error(message)
    sys.exit(exit_status)
