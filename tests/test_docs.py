"""The manual's examples run, its links lead somewhere, and its page of methods is current."""

import re
from pathlib import Path

import pytest

from results.publish import PAGES
from tests.conftest import CHECKOUT
from uda_bench import api
from uda_bench.report.plugin_catalog import format_search_space, list_plugin_entries


def read_examples(page, language="python"):
    text = (CHECKOUT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_the_python_examples_run(capsys):
    for example in read_examples("commands.md"):
        exec(example, {})
    assert "| dwt " in capsys.readouterr().out


def test_the_example_with_arrays_and_the_sweep_file_work(capsys):
    [example] = read_examples("own-images.md")
    exec(example, {})
    assert "confidence" in capsys.readouterr().out
    [sweep] = read_examples("sweeps.md", "toml")
    Path("sweep.toml").write_text(sweep)
    assert len(api.create_sweep_runner("sweep.toml").configs) == 60


def test_the_example_plugins_train(run, tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(read_examples("plugins.md")), "utf-8")
    record = run("agreement", "fonts-inverted", plugins="examples.py")
    assert record.status == "finished"
    assert record.accuracy > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def format_method_section(method):
    lines = [f"### `{method['name']}`", "", method["description"], ""]
    if method["details"]:
        lines += [method["details"], ""]
    if method["options"]:
        lines += ["| Option | Default | Search | Description |", "|---|---|---|---|"]
    for option in method["options"]:
        search = format_search_space(option["search"]) if option["search"] else ""
        lines.append(f"| `{option['name']}` | {option['default']} | {search} | {option['help']} |")
    return "\n".join(lines).strip() + "\n"


@pytest.mark.parametrize(
    "method", list_plugin_entries("methods"), ids=lambda method: method["name"]
)
def test_the_methods_page_matches_the_registry(method):
    page = (CHECKOUT / "docs/methods.md").read_text("utf-8")
    assert format_method_section(method) in page, (
        f"Paste this into docs/methods.md:\n\n{format_method_section(method)}"
    )
