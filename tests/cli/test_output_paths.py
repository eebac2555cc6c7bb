"""No command's -o overwrites an input, a run's file or a file of another type."""

import os
from pathlib import Path

import pytest
from PIL import Image

from tests.support.images import write_class_directories
from tests.support.records import create_record, save_records

PREVIEW = "data preview --source source --target target"


@pytest.fixture
def images():
    write_class_directories("source")
    write_class_directories("target", seed=1)


@pytest.fixture
def run_directory(images, run):
    return run("source-only", None, source="source", target="target", steps=1).run_dir


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_unsafe_outputs_are_refused_before_any_work(cli, run_directory, monkeypatch):
    Path("target/labels.csv").write_text("path,label\ncat/0-0.png,cat\n")
    Path("ids.csv").write_text("id;species\n0-0;cat\n")
    Path("list.txt").write_text("target/cat/0-0.png 0\ntarget/dog/1-0.png 1\n")
    Path("single.txt").write_text("target/cat/0-0.png\n")
    Path("suffixless-image").write_bytes(Path("target/cat/0-0.png").read_bytes())
    Path("plugin.py").write_text("# A plugin.")
    Path("sweep.toml").write_text('methods = "se"')
    Path("link.csv").symlink_to("sweep.toml")
    Path("link.html").symlink_to("plugin.py")
    Path("figures").mkdir()
    Path("figures/1-source-to-target-embedding.pdf").symlink_to("../plugin.py")
    for name in ("api.classify_images", "report.page.draw_pair_figures", "data.preview.split_pair"):
        monkeypatch.delattr(f"uda_bench.{name}")
    predict = f"predict {run_directory}"
    commands = [
        f"{predict} target/cat/0-1.png -o target/cat/0-0.png",
        f"{predict} target -o target/labels.csv",
        f"{predict} target -o target/metadata.csv",
        f"{predict} target -o ids.csv",
        f"{predict} target -o list.txt",
        f"{predict} single.txt -o single.txt",
        f"{predict} target -o suffixless-image",
        f"{predict} target -o link.csv",
        f"{predict} target --plugin plugin.py -o plugin.py",
        f"{predict} target -o {run_directory}/chosen.safetensors",
        f"{predict} target -o {run_directory}/test-images.csv",
        f"table -o {run_directory}/record.json",
        "table --format csv -o sweep.toml",
        "report -o link.html",
        "report -o source",
        "report --figures plugin.py",
        "report --figures figures",
        f"export {run_directory} -o {run_directory}/last.safetensors",
        f"{PREVIEW} -o source/dog/1-0.png",
        f"{PREVIEW} -o sweep.toml",
    ]
    original_files = read_files()
    for command in commands:
        status, output, errors = cli(command)
        assert (status, output) == (2, ""), command
        assert "Error:" in errors
        assert read_files() == original_files, command


def test_predict_replaces_its_earlier_output(cli, run_directory):
    expected = cli("predict", run_directory, "target")[1]
    for output in ("target/predictions.csv", f"{run_directory}/predictions.csv", "predictions"):
        for images in ("target/cat/0-0.png", "target"):
            assert cli(f"predict -o {output}", run_directory, images)[0] == 0
        assert Path(output).read_text() == expected


def test_predict_writes_through_a_link_and_to_a_fifo(cli, run_directory):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for output in ("link.csv", "pipe"):
            assert cli(f"predict -o {output}", run_directory, "target")[0] == 0
        assert reader.read() == Path("private.csv").read_bytes() != b""
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("suffix", "image_format"), [("png", "PNG"), ("JPG", "JPEG")])
def test_preview_replaces_its_earlier_output(cli, images, suffix, image_format):
    for _ in range(2):
        assert cli(f"{PREVIEW} -o preview.{suffix}")[0] == 0
    with Image.open(f"preview.{suffix}") as image:
        assert image.format == image_format


def test_report_replaces_its_earlier_output_through_a_link(cli):
    save_records(create_record())
    Path("private.html").touch(0o600)
    Path("report.html").symlink_to("private.html")
    for _ in range(2):
        assert cli("report --figures figures")[0] == 0
    assert Path("private.html").read_text("utf-8").startswith("<!doctype html>")
    assert Path("private.html").stat().st_mode & 0o777 == 0o600
