import shlex
from pathlib import Path
from typing import Annotated

import typer


def new(name: Annotated[str, typer.Argument(metavar="NAME", help="The method's name.")]) -> None:
    """Create NAME.py, a working method plugin to edit."""
    from uda_bench.plugins.template import write_new_method

    path = Path(name.removesuffix(".py") + ".py")
    write_new_method(path)
    quoted_path = shlex.quote(str(path))
    print(f"Wrote {path}. Try it:")
    print(f"  uda-bench run --plugin {quoted_path} --method {path.stem} --pair fonts-optdigits")
    print(f"  uda-bench check {quoted_path}")
