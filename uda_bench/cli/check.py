from pathlib import Path
from typing import Annotated

import typer


def check(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A plugin file that registers methods.")
    ],
) -> None:
    """Test a plugin's methods against the contract."""
    from uda_bench.plugins.loading import load_method_names
    from uda_bench.testing.contract import check_method

    all_passed = True
    for method in load_method_names(file):
        print(method)
        for name, failure in check_method(method):
            print(f"  FAILED  {name}: {failure}" if failure else f"  ok      {name}", flush=True)
            all_passed &= failure is None
    raise typer.Exit(0 if all_passed else 1)
