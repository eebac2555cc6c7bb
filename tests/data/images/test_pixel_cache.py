"""Collections are decoded once, in parallel, into the cache."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support.images import (
    create_image,
    decode_collections,
    write_class_directories,
    write_image,
)
from uda_bench import UserError
from uda_bench.data.images import batch_decoding
from uda_bench.data.images.collection import read_manifest


def test_system_files_are_ignored_and_other_files_are_reported(capsys):
    write_class_directories("images", image_count=1)
    for name in (".DS_Store", "cat/._x.jpg", "__MACOSX/cat/x.jpg", "cat/Thumbs.db", "README"):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Path("images", name).write_text("text")
    write_image("images/.ipynb_checkpoints/x.png", create_image(0, 0))
    write_image("images/dog/LOUD.JPG", create_image(0, 0))
    Path("images/eel/loop").symlink_to("..")
    manifest = read_manifest(Path("images"), Path("cache"))
    assert manifest.labels == ["cat", "dog", "dog", "eel"]
    assert "1 files that are not images, such as images/README" in capsys.readouterr().err


def test_all_bad_files_are_named_at_once_and_nothing_is_cached():
    (
        write_class_directories("first", image_count=1),
        write_class_directories("second", image_count=1),
    )
    complete = write_image("complete.jpg", create_image(0, 0, (90, 90))).read_bytes()
    Path("first/cat/half.jpg").write_bytes(complete[: len(complete) // 2])
    Path("first/dog/empty.png").touch()
    Path("second/cat/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    Path("second/dog/page.jpg").write_text("<html>")
    Path("second/eel/gone.png").symlink_to("nowhere.png")
    with pytest.raises(UserError) as error:
        decode_collections("first", "second")
    for message in (
        "half.jpg is damaged",
        "empty.png is empty",
        "phone.HEIC has a format that is not read",
        "page.jpg is not an image",
        "gone.png cannot be opened",
    ):
        assert message in str(error.value)
    assert not [path for path in Path("cache").rglob("*") if path.suffix in (".npy", ".partial")]


def test_the_cache_detects_an_added_and_a_changed_image(capsys):
    write_class_directories("images", image_count=1, suffix="bmp")
    [first] = decode_collections("images")
    capsys.readouterr()
    decode_collections(Path("images").absolute())
    assert "Decoding" not in capsys.readouterr().err

    before = (path := Path("images/cat/0-0.bmp")).stat()
    write_image(path, create_image(2, 5))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    [changed] = decode_collections("images")
    assert (changed.digests != first.digests).tolist() == [True, False, False]
    assert (changed.images[0] == decode_collections(path)[0].images[0]).all()
    write_image("images/cat/new.png", create_image(0, 9))
    assert len(decode_collections("images")[0].images) == 4
    assert not first.entry.directory.exists() and not changed.entry.directory.exists()


def test_decoding_in_parallel_keeps_the_manifest_order(monkeypatch):
    monkeypatch.setattr(batch_decoding, "MIN_PARALLEL_IMAGE_COUNT", 4)
    monkeypatch.setattr(batch_decoding, "CHUNK_IMAGE_COUNT", 4)
    [decoded] = decode_collections(write_class_directories("images"))
    assert np.array_equal(
        decoded.images, [decode_collections(path)[0].images[0] for path in decoded.manifest.paths]
    )


def test_a_killed_worker_gives_one_error_message(monkeypatch):
    monkeypatch.setattr(batch_decoding, "MIN_PARALLEL_IMAGE_COUNT", 18)
    # loky sends the lambda to the worker, which then kills itself.
    monkeypatch.setattr(
        batch_decoding, "_decode_chunk", lambda _: os.kill(os.getpid(), signal.SIGKILL)
    )
    with pytest.raises(UserError, match="decoding process was killed"):
        decode_collections(write_class_directories("images"))
    assert not list(Path("cache").rglob("*.partial"))


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("damage", [zero_second_half, lambda path: os.truncate(path, 9), os.unlink])
@pytest.mark.parametrize("name", ["images.npy", "summary.npz", "0-0.png"])
def test_a_damaged_cache_file_is_rebuilt(damage, name, capsys):
    archive = shutil.make_archive("images", "zip", write_class_directories("images"))
    expected = np.array(decode_collections(archive)[0].images)
    damage(next(Path("cache").rglob(name)))
    assert np.array_equal(decode_collections(archive)[0].images, expected)
    assert capsys.readouterr().err.count("is damaged. Rebuilding it.") == 1


def test_lack_of_space_names_the_required_size(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"needs 3\.5 kB, with 100 bytes free"):
        decode_collections(write_class_directories("images"))
