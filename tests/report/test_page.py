"""The HTML report, its saved figures, and compilation of LaTeX tables."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import uda_bench
from tests.support.images import write_class_directories
from tests.support.records import SPECIAL_CHARACTERS, create_record, save_records

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_BACKGROUND_NETWORKING = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CLASSES = "<script>alert(1)", "$5_&", "猫"


@pytest.fixture
def results():
    write_class_directories("source", CLASSES, 10)
    write_class_directories("target", CLASSES, 10, seed=1)
    keywords = {"source": "source", "target": "target", "steps": 4, "batch_size": 8}
    uda_bench.compare("source-only,dwt", seeds=2, trials=2, **keywords)


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_page_renders_every_figure_without_network_requests(results, cli):
    from playwright.sync_api import sync_playwright

    save_records(create_record(SPECIAL_CHARACTERS))
    assert cli("report -o report.html --figures figures")[0] == 0
    requests, console_messages, page_url = [], [], Path("report.html").absolute().as_uri()
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=[*NO_BACKGROUND_NETWORKING, offline]
        )
        page = browser.new_page(viewport={"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(page_url)
        widths = page.eval_on_selector_all(
            "img", "images => images.map(image => image.naturalWidth)"
        )
        captions = " ".join(page.locator("figcaption").all_inner_texts())
        assert page.get_by_role("cell", name=SPECIAL_CHARACTERS).count() == 1
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()
    assert ([url for url in requests if not url.startswith("data:")], console_messages) == (
        [page_url],
        [],
    )
    for phrase in (
        "Learning curves",
        "training time",
        "each class",
        "Confusion",
        "t-SNE",
        "trials",
    ):
        assert phrase in captions
    assert min(widths) > 0
    figures = [path.read_bytes()[:4] for path in Path("figures").iterdir()]
    assert figures == [b"%PDF"] * len(widths)


@pytest.mark.parametrize(
    ("figure_format", "date_key"), [("pdf", b"CreationDate"), ("svg", b"dc:date_key")]
)
def test_figure_files_are_reproducible(cli, figure_format, date_key):
    save_records(create_record(), create_record("dwt"))
    for directory in "ab":
        assert (
            cli(f"report -o report.html --figures {directory} --figure-format {figure_format}")[0]
            == 0
        )
    first, second = ([path.read_bytes() for path in sorted(Path(name).iterdir())] for name in "ab")
    assert first == second != []
    assert date_key not in first[0]


def test_report_needs_neither_torch_nor_prediction_files():
    save_records(create_record(), create_record("dwt"))
    program = (
        "import sys, uda_bench as u; u.write_report('r.html'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path("r.html").read_text("utf-8").count("<img") == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{graphicx}"])
def test_latex_compiles(preamble):
    for pair in ("usps-mnist", "mnist-usps", "svhn-mnist", "a_b"):
        for seed in range(2):
            save_records(
                create_record("source-only", pair, seed, 80 + seed),
                create_record("se", pair, seed, 90 - seed),
            )
            save_records(create_record(f"[{SPECIAL_CHARACTERS}] ^~{{ é猫þ", pair, seed, 70))
    save_records(create_record("failing", status="failed", error="\\input{x} ≥ 5%"))
    save_records(*(create_record(overrides={"steps": steps}) for steps in range(60)))
    table = uda_bench.table(format="latex", published=True)
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}{table}\end{{document}}"
    Path("paper.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    assert "Overfull \\hbox" not in result.stdout or not preamble
