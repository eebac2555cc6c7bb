"""The file that `uda-bench new` writes."""

import keyword
import re
from pathlib import Path
from string import Template

from uda_bench.plugins.registry import METHODS, validate_plugin_name
from uda_bench.utils.errors import UserError


def write_new_method(path: Path) -> None:
    name = path.stem
    validate_plugin_name(name)
    if name in METHODS.all():
        raise UserError(f"There is a method named {name} already. Choose another name.")
    template = Template(Path(__file__).with_name("new_method.template").read_text("utf-8"))
    class_name = "".join(word.capitalize() for word in re.split(r"[-_+]", name))
    if (
        keyword.iskeyword(class_name)
        or not class_name.isidentifier()
        or (class_name in ("Batch", "Domain", "Method", "Tensor"))
    ):
        class_name = f"My{class_name}"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(template.substitute(name=name, file=path.name, class_name=class_name))
    except FileExistsError:
        raise UserError(f"{path} exists already. Choose another name.") from None
