import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import uda_bench
from uda_bench import Method, Stage, Update, UserError, option, register_method
from uda_bench.plugins.options import parse_options
from uda_bench.plugins.registry import METHODS

CHECKOUT = Path(__file__).parents[2]
SHORT_RUN = "--pair fonts-optdigits --steps 4 --batch-size 8"


def write_plugin(cli, name="mine", replacements=None):
    assert cli(f"new {name}")[0] == 0
    path = Path(f"{name}.py")
    for old, new in (replacements or {}).items():
        replace_text(path, old, new)
    return path


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_new_method_runs_and_passes_its_check_unedited(cli):
    write_plugin(cli, "my-method")
    status, output, _ = cli(f"run --plugin my-method.py --method my-method {SHORT_RUN} --json")
    assert (status, json.loads(output)["status"]) == (0, "finished")
    status, output, _ = cli("check my-method.py")
    assert (status, output.count(" ok ")) == (0, 8)


def test_new_overwrites_nothing_and_refuses_taken_names(cli):
    Path("mine.py").write_text("precious")
    assert "exists already" in cli("new mine")[2]
    assert Path("mine.py").read_text() == "precious"
    assert "named se already" in cli("new se")[2]
    assert "cannot name a plugin" in cli("new a%b")[2]


def test_check_fails_a_method_that_ignores_the_target(cli, monkeypatch):
    monkeypatch.setattr("uda_bench.testing.contract.LONG_RUN_STEPS", 10)
    write_plugin(cli, replacements={"entropy(target.logits)": "entropy(source.logits)"})
    status, output, _ = cli("check mine.py")
    assert status == 1
    assert "FAILED  uses the target as declared" in output


def test_an_edited_method_is_retrained_and_the_table_shows_the_latest_version(cli, run):
    plugin = write_plugin(cli)
    first = run("mine", plugins=plugin)
    replace_text(plugin, "self.options.weight *", "9 * self.options.weight *")
    second = run("mine", plugins=plugin)
    assert second.weights_sha256 != first.weights_sha256
    assert uda_bench.load_results().run_dir.tolist() == [second.run_dir]
    assert "left out: 1 of mine" in cli("table")[1]

    replace_text(plugin, "9 * ", "")
    assert run("mine", plugins=plugin).train_seconds == first.train_seconds
    assert uda_bench.load_results().run_dir.tolist() == [first.run_dir]


def test_undoing_an_edit_makes_the_earlier_runs_current_again(cli, run, capsys):
    plugin = write_plugin(cli)
    first = [run("mine", plugins=plugin, seed=seed).run_dir for seed in (0, 1)]
    replace_text(plugin, "option(0.1", "option(0.5")
    run("mine", plugins=plugin)
    uda_bench.evaluate(first[0], plugins=plugin)
    assert "method mine has been edited" in capsys.readouterr().err
    replace_text(plugin, "option(0.5", "option(0.1")
    run("mine", plugins=plugin)
    assert sorted(uda_bench.load_results().run_dir) == first


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"predict": lambda self, *x: self.network(*x).logits}, "must return Output"),
        ({"stages": lambda self: Stage([Update([self], self.losses)])}, "must return a list"),
        ({"stages": lambda self: [Stage(Update([self], self.losses))]}, "list of updates"),
        ({"stages": lambda self: [Stage([Update(self, self.losses)])]}, "list of modules"),
    ],
)
def test_a_common_contract_violation_is_explained(run, member, message):
    register_method("mine")(type("Mine", (METHODS["entropy"].factory,), member))
    assert message in run("mine").error


@pytest.mark.parametrize("anchor", ["from dataclasses import", "        source = self"])
def test_an_edit_to_a_local_import_retrains(cli, run, anchor):
    package = f"helpers{len(anchor)}"
    Path(package).mkdir()
    Path(package, "__init__.py").write_text("from .numbers import SCALE")
    Path(package, "numbers.py").write_text("SCALE = 1")
    statement = " " * (len(anchor) - len(anchor.lstrip())) + f"from {package} import SCALE\n"
    plugin = write_plugin(cli, "mine", {anchor: statement + anchor, "self.options.weight": "SCALE"})
    first = run("mine", plugins=plugin)
    assert run("mine", plugins=plugin) == first
    Path(package, "numbers.py").write_text("SCALE = 50")
    assert run("mine", plugins=plugin).weights_sha256 != first.weights_sha256


def test_a_class_from_a_notebook_never_gets_an_old_result(run):
    def run_cell():
        namespace = {"__module__": "notebook"}
        register_method("draft")(type("Draft", (METHODS["dwt"].factory,), namespace))

    run_cell()
    first = run("draft")
    assert run("draft") == first
    run_cell()
    assert run("draft").run_dir != first.run_dir


def test_an_installed_package_is_found_by_its_entry_point(cli, start, monkeypatch):
    site = Path("site-packages").resolve()
    (site / "lab-1.0.dist-info").mkdir(parents=True)
    (site / "lab-1.0.dist-info" / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    entry_points = "[uda_bench.plugins]\nbroken = no_such_module\nlab = lab_method\n"
    (site / "lab-1.0.dist-info" / "entry_points.txt").write_text(entry_points)
    shutil.move(write_plugin(cli, "lab_method"), site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    output, errors = start(f"run --method lab_method {SHORT_RUN} --json").communicate()
    assert json.loads(output)["status"] == "finished"
    assert "Skipping the installed plugin no_such_module" in errors


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"mine"', '"se"', "'se' is taken by uda_bench.methods"),
        ("import entropy", "import entorpy", "(mine.py, line 13)"),
        ("def losses(", "def losses((", "SyntaxError"),
        ('("mine")', "", "cannot name a plugin"),
        ("(Method)", "", "subclass of uda_bench.Method"),
        ("entropy(target.logits)", "target.logits", "dict of scalar tensors"),
    ],
)
def test_a_faulty_plugin_is_explained(cli, old, new, message):
    write_plugin(cli, replacements={old: new})
    status, _, errors = cli(f"run --plugin mine.py --method mine {SHORT_RUN}")
    assert status != 0
    assert message in errors


class ConfigurableMethod(Method):
    @dataclass(frozen=True)
    class Options:
        rate: float = option(0.5, minimum=0)
        count: int = 1
        enabled: bool = False
        kind: Literal["a", "b"] = "a"
        limit: int | None = 3
        widths: tuple[int, ...] = ()


def test_options_are_read_from_text():
    text = {"rate": "1e-2", "enabled": "True", "kind": "b", "limit": "None", "widths": "[1, 2]"}
    assert parse_options("m", ConfigurableMethod, text) == ConfigurableMethod.Options(
        0.01, 1, True, "b", None, (1, 2)
    )


@given(st.floats(0, allow_infinity=False), st.integers())
def test_printed_numbers_are_read_back(rate, count):
    options = parse_options("m", ConfigurableMethod, {"rate": str(rate), "count": str(count)})
    assert (options.rate, options.count) == (rate, count)


@pytest.mark.parametrize(
    "values",
    [{"rate": "-1"}, {"rate": "inf"}, {"rate": "0,5"}, {"count": "1.5"}, {"kind": "c"}, {"rte": 1}],
)
def test_invalid_options_are_named(values):
    with pytest.raises(UserError, match=next(iter(values))):
        parse_options("m", ConfigurableMethod, values)


@pytest.mark.parametrize("file", [*CHECKOUT.glob("methods/*.py"), *CHECKOUT.glob("backbones/*.py")])
def test_built_in_plugins_use_only_the_public_api(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            assert not node.module.startswith("uda_bench.") or node.module == "uda_bench.nn"


def test_every_public_name_can_be_imported():
    assert all(getattr(uda_bench, name) for name in dir(uda_bench))


def test_a_checkout_that_is_not_installed_finds_its_plugins():
    # -S skips the .pth files through which an editable install is found.
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("-packages"))
    code = "import uda_bench.methods.dwt, uda_bench.backbones.french as f; print(f.__file__)"
    result = subprocess.run(
        [sys.executable, "-S", "-c", code],
        cwd=CHECKOUT,
        env=os.environ | {"PYTHONPATH": libraries},
        capture_output=True,
        text=True,
    )
    assert Path(result.stdout.strip()) == CHECKOUT / "backbones" / "french.py"
