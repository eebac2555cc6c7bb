import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from uda_bench.data.held_out_list import TEST_IMAGES_FILE
from uda_bench.utils.errors import UserError
from uda_bench.utils.outputs import validate_output_path, write_output


def validate_and_write(name, content=b"new", inputs=()):
    validate_output_path(Path(name), [".csv"], inputs)
    write_output(Path(name), content)


def test_output_in_an_input_directory_can_be_written_twice():
    for content in (b"first", b"second"):
        validate_and_write("images/nested/OUT.CSV", content, inputs=["images", None, "absent"])
        assert Path("images/nested/OUT.CSV").read_bytes() == content


@pytest.mark.parametrize("name", ["list.csv", "nested/../list.csv", "symbolic.csv", "hard.csv"])
def test_input_is_refused_under_any_name(name):
    Path("nested").mkdir()
    Path("list.csv").write_text("old")
    Path("symbolic.csv").symlink_to("list.csv")
    Path("hard.csv").hardlink_to("list.csv")
    with pytest.raises(UserError, match=r"would overwrite the input file list\.csv"):
        validate_and_write(name, inputs=["list.csv"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("photo.png", "must end in .csv"),
        ("photo", "must end in .csv"),
        ("link.csv", "another file type"),
        ("directory.csv", "is a directory"),
        ("photo.png/out.csv", "is not a directory"),
    ],
)
def test_other_file_type_is_refused(name, message):
    Path("photo.png").write_text("old")
    Path("link.csv").symlink_to("photo.png")
    Path("directory.csv").mkdir()
    with pytest.raises(UserError, match=message):
        validate_and_write(name)


def test_read_only_file_is_refused():
    Path("out.csv").touch(0o444)
    if os.access("out.csv", os.W_OK):
        pytest.skip("The superuser can write any file")
    with pytest.raises(UserError, match="read-only"):
        validate_and_write("out.csv")


def test_every_file_of_a_run_is_refused(run):
    run_directory = Path(run(steps=1).run_dir)
    for name in (TEST_IMAGES_FILE, "traceback.txt", "requested.txt"):
        (run_directory / name).touch()
    suffixes = [".csv", ".html", ".json", ".md", ".onnx", ".png", ".pt2", ".tex", ".txt"]
    paths = [path for path in run_directory.rglob("*") if path.is_file()]
    assert len(paths) > 3
    for path in paths:
        with pytest.raises(UserError):
            validate_output_path(path, suffixes)
    validate_output_path(run_directory / "model.onnx", suffixes)


@pytest.mark.parametrize("target_exists", [True, False])
def test_symbolic_link_is_written_through(target_exists):
    Path("link.csv").symlink_to("real.csv")
    if target_exists:
        Path("real.csv").write_text("old")
    validate_and_write("link.csv")
    assert Path("link.csv").is_symlink()
    assert Path("real.csv").read_text() == "new"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_file_mode_is_kept(mode):
    Path("out.csv").touch()
    Path("out.csv").chmod(mode)
    validate_and_write("out.csv")
    assert stat.S_IMODE(Path("out.csv").stat().st_mode) == mode


def test_fifo_receives_the_content():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        validate_and_write("pipe")
        assert reader.read() == b"new"
    assert Path("pipe").is_fifo()


def test_fifo_without_a_reader_times_out(monkeypatch):
    monkeypatch.setattr("uda_bench.utils.outputs.FIFO_TIMEOUT_SECONDS", 0)
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="no process opened for reading"):
        validate_and_write("pipe")


def test_fifo_receives_more_than_its_buffer_from_a_concurrent_reader():
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write_output, Path("pipe"), bytes(1 << 20))
        assert Path("pipe").read_bytes() == bytes(1 << 20)
        writer.result()


def test_standard_output_keeps_its_earlier_content(capfd):
    print("earlier")
    validate_and_write("/dev/stdout")
    assert capfd.readouterr().out == "earlier\nnew"


def test_failed_write_keeps_the_old_file(monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"out\.csv"):
        validate_and_write("out.csv")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.csv": "old"}
