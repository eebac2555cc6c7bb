"""The manual's example of an update that computes its own gradients."""

import re
from pathlib import Path

from tests.conftest import CHECKOUT
from uda_bench.plugins.loading import load_plugins


def register_documented_sam():
    """Load the example as a plugin file, and return the name of its method."""
    examples = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/plugins.md").read_text("utf-8"), re.S
    )
    [source] = [example for example in examples if "manual_backward" in example]
    Path("sam.py").write_text(source, "utf-8")
    load_plugins(["sam.py"])
    return "sam"
