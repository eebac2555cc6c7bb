"""A wheel has every file that the checkout's package has."""

import tomllib

from tests.conftest import CHECKOUT


def test_every_package_and_data_file_is_declared():
    setuptools = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns = ["*.py", *setuptools["package-data"]["*"]]
    for path in (CHECKOUT / "uda_bench").rglob("[!.]*.*"):
        if "__pycache__" not in path.parts:
            assert ".".join(path.relative_to(CHECKOUT).parent.parts) in setuptools["packages"]
            assert any(map(path.match, patterns)), path
