"""Archives of images are read like directories, within limits."""

import gzip
import io
import shutil
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.images import (
    decode_collections,
    write_class_directories,
    write_image,
)
from uda_bench import UserError
from uda_bench.data import archives


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_an_archive_reads_as_its_directory(kind):
    write_class_directories("wrapper/images")
    archived, extracted = decode_collections(
        shutil.make_archive("packed", kind, "wrapper"), "wrapper/images"
    )
    assert archived.manifest.labels == extracted.manifest.labels
    assert np.array_equal(archived.images, extracted.images)


@pytest.mark.parametrize("name", ["../x.png", "a/../../x.png", "/x.png", "..\\x.png", "C:\\x.png"])
def test_an_archive_that_escapes_its_directory_is_refused(name):
    with zipfile.ZipFile("bad.zip", "w") as zipped:
        zipped.writestr(name, b"x")
    with tarfile.open("bad.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    for archive in ("bad.zip", "bad.tar"):
        with pytest.raises(UserError, match="escapes"):
            decode_collections(archive)
    assert not list(Path().rglob("*x.png"))


def test_a_link_in_an_archive_is_refused():
    link = tarfile.TarInfo("cat")
    link.type, link.linkname = tarfile.SYMTYPE, "../.."
    with tarfile.open("bad.tar", "w") as tar:
        tar.addfile(link)
    with pytest.raises(UserError, match="holds a link"):
        decode_collections("bad.tar")


def test_an_archive_that_decompresses_beyond_the_limit_is_refused_in_little_memory(monkeypatch):
    monkeypatch.setattr(archives, "MIN_DECOMPRESSED_SIZE_LIMIT", 1 << 20)
    zeros = write_image("zeros.bmp", np.zeros((2000, 3000, 3), np.uint8))
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.write(zeros)
    with tarfile.open("bomb.tar.gz", "w:gz") as tar:
        tar.add(zeros)
    Path("bomb.gz").write_bytes(gzip.compress(zeros.read_bytes()))
    tracemalloc.start()
    for read in (
        lambda: decode_collections("bomb.zip"),
        lambda: decode_collections("bomb.tar.gz"),
        lambda: archives.read_members(Path("bomb.zip"), ".*"),
        lambda: archives.read_bytes(Path("bomb.gz")),
    ):
        with pytest.raises(UserError, match="inflates beyond the limit"):
            read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
