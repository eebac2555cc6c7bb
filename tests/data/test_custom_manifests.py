"""Pooling of sources, and classes that only the target has."""

from pathlib import Path

import pytest

from tests.support.manifests import create_tree, get_image_names, load_pair_manifests, write_list
from uda_bench.utils.errors import UserError


def get_source_names(manifests):
    return [get_image_names(manifests, source) for source in manifests.sources]


@pytest.fixture
def target():
    return create_tree("photo", "apple boat")


def test_sources_are_pooled_with_classes_united_by_name(target, capsys):
    sources = create_tree("render", "apple drum", 6), create_tree("drawing", "APPLE boat", 6)
    manifests = load_pair_manifests(sources, target)
    assert manifests.class_names == ("apple", "boat", "drum")
    assert [source.labels.tolist() for source in manifests.sources] == [
        [0] * 6 + [2] * 6,
        [0] * 6 + [1] * 6,
    ]
    assert (manifests.source_name, manifests.target_name) == ("drawing-render", "photo")
    assert "Source: 24 images of 3 classes (apple, boat, drum)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sources", "target", "expected"),
    [
        (["d/a/train"], "d/b/train", ("a", "b")),
        (["a/train", "b/train"], "c/train", ("a-b", "c")),
        (["infograph", "quickdraw", "painting"], "real", ("3-sources", "real")),
        (["猫"], "犬", ("source", "target")),
    ],
)
def test_domain_names_come_from_the_differing_path_components(sources, target, expected):
    sources = [create_tree(source, "apple boat") for source in sources]
    manifests = load_pair_manifests(sources, create_tree(target, "apple boat"))
    assert (manifests.source_name, manifests.target_name) == expected


def test_numbered_lists_are_pooled_by_their_directory_names(target):
    first = write_list("a.csv", [("a/apple/1.jpg", 0), ("a/boat/1.jpg", 1)])
    extended = write_list("b.csv", [("b/boat/1.jpg", 1), ("b/drum/1.jpg", 2)])
    renumbered = write_list("c.csv", [("c/apple/1.jpg", 1), ("c/boat/1.jpg", 0)])
    flat = write_list("d.csv", [("d/1.jpg", 2), ("d/2.jpg", 0)])
    manifests = load_pair_manifests([flat, first, extended], target)
    assert get_source_names(manifests) == [["drum", "apple"], ["apple", "boat"], ["boat", "drum"]]
    assert manifests.classes.numbers == {"0": "apple", "1": "boat", "2": "drum"}
    assert (
        get_source_names(load_pair_manifests([first, renumbered], target))
        == [["apple", "boat"]] * 2
    )
    with pytest.raises(UserError, match="only classes that the source lacks: 2, 0"):
        load_pair_manifests([first, renumbered], flat)


def test_a_file_in_several_sources_counts_once(target):
    create_tree("source", "apple boat")
    Path("link").symlink_to("source")
    rows = write_list("list.csv", [("source/boat/1.jpg", "boat"), ("extra/1.jpg", "apple")])
    manifests = load_pair_manifests(["source", "source", "link", rows], target)
    assert get_source_names(manifests) == [["apple", "boat"], ["apple"]]
    assert manifests.sources[1].manifest.paths == ["extra/1.jpg"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("source/boat/1.jpg", "apple")], "different labels for source/boat/1.jpg"),
        ([("b/1.jpg", 0), ("b/2.jpg", 1)], "all sources with names, or all with numbers"),
        ([("b/1.jpg", "apple"), ("b/2.jpg", "boats")], "'boats', a likely misspelling"),
    ],
)
def test_inconsistent_sources_are_refused(target, rows, message):
    with pytest.raises(UserError, match=message):
        load_pair_manifests(
            [create_tree("source", "apple boat"), write_list("b.csv", rows)], target
        )


def test_target_only_classes_follow_the_source_classes_in_target_and_test():
    manifests = load_pair_manifests(
        create_tree("source", "apple boat"),
        create_tree("target", "apple boat coat zebra"),
        create_tree("test", "ant apple zebra"),
    )
    assert manifests.classes.names == ("apple", "boat")
    assert manifests.class_names == ("apple", "boat", "ant", "coat", "zebra")
    assert manifests.target.labels.tolist() == [0, 1, 3, 4]
    assert manifests.test.labels.tolist() == [2, 0, 4]
    assert manifests.classes.get_label_indices(manifests.test.manifest).tolist() == [2, 0, 3]


def test_a_target_list_of_the_source_files_is_refused():
    source = create_tree("source", "apple boat")
    rows = [(f"source/{name}/1.jpg", name) for name in ("apple", "boat")]
    with pytest.raises(UserError, match="resolve to the same files"):
        load_pair_manifests(source, write_list("target.csv", rows))
