"""Paths through archives, metadata files in directories, and unsupported inputs."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.manifests import create_tree, load_manifest, touch_files
from uda_bench.data.images.classes import ClassIndex
from uda_bench.utils.errors import UserError


@pytest.fixture(params=["zip", "gztar"])
def archive(request):
    create_tree("photos", "cat dog")
    path = shutil.make_archive("project/photos", request.param, ".", "photos")
    shutil.rmtree("photos")
    return f"project/{Path(path).name}"


@pytest.mark.parametrize("member", ["", "/photos"])
def test_archive_members_are_displayed_below_the_archive(archive, member):
    manifest = load_manifest(archive + member)
    assert manifest.display_paths == [f"{archive}/photos/{name}/1.jpg" for name in ("cat", "dog")]
    assert (manifest.origin, manifest.labels) == (Path(archive + member), ["cat", "dog"])
    assert load_manifest(manifest.display_paths[1]).paths == manifest.paths[1:]


@pytest.mark.parametrize("is_absolute", [False, True])
def test_list_reads_through_an_archive_after_the_cache_is_deleted_and_the_project_moved(
    archive, is_absolute
):
    load_manifest(archive)
    shutil.rmtree("cache")
    member = f"{Path(archive).name}/photos/dog/1.jpg"
    listed_path = Path("moved", member).absolute() if is_absolute else f"../../{member}"
    touch_files("project/results/run/list.csv")
    Path("project/results/run/list.csv").write_text(f"path,label\n{listed_path},dog\n")
    Path("project").rename("moved")
    manifest = load_manifest("moved/results/run/list.csv")
    assert Path(manifest.paths[0]).is_file()
    assert manifest.display_paths == [str(listed_path) if is_absolute else f"moved/{member}"]


def test_archive_is_displayed_correctly_through_a_linked_list_directory(archive):
    touch_files("project/run/list.csv")
    Path("project/run/list.csv").write_text(f"../{Path(archive).name}/photos/dog/1.jpg\n")
    Path("link").symlink_to("project/run")
    expected = Path(archive, "photos/dog/1.jpg").resolve()
    assert load_manifest("link/list.csv").display_paths == [str(expected)]


METADATA = {
    "metadata.csv": "file_name,label\n{0}2.jpg,dog\n{0}1.jpg,cat\n",
    "_classes.csv": "filename, cat, dog\n{0}2.jpg, 0, 1\n{0}1.jpg, 1, 0\n",
    "metadata.jsonl": '{{"file_name": "{0}2.jpg", "label": "dog"}}\n'
    '{{"file_name": "{0}1.jpg", "label": "cat"}}\n',
}


@pytest.mark.parametrize("file_name", METADATA)
@pytest.mark.parametrize("prefix", ["", "images/"])
def test_metadata_file_labels_its_directory(file_name, prefix):
    create_tree("data/train", [prefix], 2)
    Path("data/train", file_name).write_text(METADATA[file_name].format(prefix))
    for path in ("data/train", "data", shutil.make_archive("data", "zip", "data")):
        assert load_manifest(path).labels == ["cat", "dog"]


def test_captions_and_predictions_are_not_labels():
    create_tree("data", ".")
    Path("data/metadata.jsonl").write_text(json.dumps({"file_name": "1.jpg", "text": "A cat."}))
    Path("data/predictions.csv").write_text("path,label,confidence\n1.jpg,cat,0.9\n")
    manifest = load_manifest("data")
    assert (manifest.labels, manifest.label_error) == (None, "")


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1.jpg,cat\n", "lacks data/2.jpg"), ("1.jpg,cat\n3.jpg,dog\n", "no file 3.jpg")],
)
def test_faulty_metadata_leaves_every_image_unlabeled_and_names_the_cause(rows, message, capsys):
    create_tree("data", ".", 2)
    Path("data/metadata.csv").write_text("file_name,label\n" + rows)
    manifest = load_manifest("data")
    assert (len(manifest.paths), manifest.labels) == (2, None)
    assert message in capsys.readouterr().err


def test_metadata_must_agree_with_class_directories():
    create_tree("data", "cat dog")
    Path("data/metadata.csv").write_text("file,label\ncat/1.jpg,7\ndog/1.jpg,3\n")
    assert ClassIndex.from_manifest(load_manifest("data")).names == ("cat", "dog")
    Path("data/metadata.csv").write_text("file,label\ncat/1.jpg,indoor\ndog/1.jpg,indoor\n")
    with pytest.raises(UserError, match="disagree with the subdirectories of data"):
        ClassIndex.from_manifest(load_manifest("data"))


@pytest.mark.parametrize(
    ("path", "message"), [("labels.xlsx", "CSV UTF-8"), ("absent.zip/cat", "no directory or file")]
)
def test_unreadable_path_is_refused(path, message):
    touch_files("labels.xlsx")
    with pytest.raises(UserError, match=message):
        load_manifest(path)
