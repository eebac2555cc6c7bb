"""Which directories and labels are classes, and how they match across collections."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.manifests import (
    create_tree,
    get_image_names,
    load_manifest,
    load_pair_manifests,
    write_list,
)
from uda_bench.data.class_names import check_spelling
from uda_bench.data.images.classes import ClassIndex
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.utils.errors import UserError


def load_trees(source, target):
    return load_pair_manifests(create_tree("source", source), create_tree("target", target))


def write_flat_list(name, labels):
    rows = [(f"{name}/{index}.jpg", label) for index, label in enumerate(labels.split())]
    return write_list(f"{name}.csv", rows)


def match_labels(classes, path):
    return classes.match_labels(load_manifest(path))


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("a b c", "a c", ["a", "c"]),
        ("1 2 10", "10 02", ["2", "10"]),
        ("Back_Pack mug", "back_pack", ["Back_Pack"]),
        ("Back_Pack mug", "back-pack MUG", ["mug", "Back_Pack"]),
        ("caf\u00e9 th\u00e9", "cafe\u0301", ["caf\u00e9"]),
        ("AA Aa aa bb", "Aa BB aa", ["Aa", "bb", "aa"]),
        ("01 1 1.0", "1 1.0", ["1", "1.0"]),
        ("9mm .22LR", ".22LR", [".22LR"]),
        ("bullet_train cat test_tube", "cat", ["cat"]),
        ("bullet_train steam_train", "steam_train", ["steam_train"]),
        ("cat dog", "cat cow", ["cat", "cow"]),
        ("bear dog", "bear beard", ["bear", "beard"]),
        ("class_1 class_2", "class_1 class_20", ["class_1", "class_20"]),
        ("cat dog", "monday/am monday/pm tuesday", None),
        ("cat dog", "images/cat/old images/dog", ["cat", "dog"]),
        ("cat dog", "cat/a cat/b dog/a dog/b", ["cat", "cat", "dog", "dog"]),
        ("bus train", "test/bus test/train train/bus train/train", ["bus", "train"] * 2),
        ("cat dog", "a/images/cat a/images/dog b/cat b/dog", ["cat", "dog"] * 2),
        ("cat dog", ".", None),
    ],
)
def test_directories_match_by_name(source, target, expected):
    manifests = load_trees(source, target)
    assert manifests.classes.names == tuple(source.split())
    assert get_image_names(manifests, manifests.target) == expected


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("cat/images dog/images", "."),
        ("cat/tom cat/kitty dog/rex dog/fido", "."),
        ("cat/front cat/side dog/front dog/side", "cat dog"),
        ("cat/train cat/test dog/train dog/test", "dog"),
        ("cat/train cat/test dog/train dog/test", "."),
        ("cat/train cat/test dog/train dog/test", "cat/train cat/test dog/train dog/test"),
        ("cat/day1 cat/day2 dog/day1 dog/day2", "cat/day3 cat/day4 dog/day3 dog/day4"),
        ("cat dog .ipynb_checkpoints .git/objects __MACOSX/cat cat/.old", "."),
    ],
)
def test_subdirectories_of_classes_and_tool_directories_are_not_classes(source, target):
    assert load_trees(source, target).class_names == ("cat", "dog")


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("cat dog", "cat dogs", "'dogs', a likely misspelling of the source's 'dog'"),
        ("cat dog", "cat dgo", "likely misspelling"),
        ("aeroplane dog", "airplane dog", "likely misspelling"),
        ("0 1 2", "1 2 3", "numbers its classes 1, 2, 3, and the source 0, 1, 2"),
        ("AA aa bb", "Aa bb", "Cannot match Aa to the source's AA, aa"),
        ("cat dog", "cat .", "target/1.jpg is beside the class directories"),
        ("cat dog", "cat dog Unlabelled", "have the label 'Unlabelled'"),
        ("cat dog .", "cat", "source/1.jpg is beside the class directories"),
        ("java go .NET", "go", "hidden directory source/.NET has images"),
        ("train/cat val/cat", "cat", "look like splits"),
        ("a/train/cat a/test/cat b/train/dog b/test/dog", ".", "look like splits or domains"),
        ("seg_train/cat seg_train/dog seg_test/cat", "seg_train seg_test", "look like splits"),
        ("training-set test-set", ".", "look like splits"),
        ("train test", ".", "look like splits"),
        ("a_set/cat a_set/dog b_set/cat b_set/dog", ".", "look like splits or domains"),
        ("art/images/cat art/images/dog web/Cat web/Dog", ".", "--source source/art --source"),
        ("seen/cat seen/dog unseen", "cat dog", "look like splits or domains"),
        ("a/cat a/dog b/cat b/dog", "a/cat a/dog b/cat b/dog", "look like splits or domains"),
        ("cat caf\udce9", "cat", "is not UTF-8"),
        ("cat", "cat", "needs 2 to 10,000 classes"),
        (".", "cat", "has no labels"),
    ],
)
def test_ambiguous_directories_are_refused(source, target, message):
    with pytest.raises(UserError, match=message):
        load_trees(source, target)


def test_both_remedies_for_an_ambiguous_tree_work():
    create_tree("my tree", "cat/front cat/side dog/front dog/side")
    target = create_tree("target", ".")
    with pytest.raises(UserError) as refusal:
        load_pair_manifests("my tree", target)
    *_, pool_options, _, command, list_option = str(refusal.value).splitlines()
    subprocess.run(command, shell=True, check=True)
    for options, expected in ((pool_options, ("front", "side")), (list_option, ("cat", "dog"))):
        assert load_pair_manifests(shlex.split(options)[1::2], target).class_names == expected


def test_remedy_for_an_archived_tree_works():
    create_tree("tree", "a/cat a/dog b/cat b/dog")
    archive, target = shutil.make_archive("tree", "zip", ".", "tree"), create_tree("target", ".")
    with pytest.raises(UserError) as refusal:
        load_pair_manifests(archive, target)
    sources = shlex.split(str(refusal.value).splitlines()[2])[1::2]
    assert sources == [f"{archive}/tree/a", f"{archive}/tree/b"]
    assert load_pair_manifests(sources, target).class_names == ("cat", "dog")


def test_listed_numbers_stand_for_their_directories_and_never_for_an_index():
    source = write_list("source.txt", [("s/mug/1.jpg", 0), ("s/bike/1.jpg", 1)])
    renumbered = write_list("renumbered.txt", [("t/mug/1.jpg", 1), ("t/bike/1.jpg", 0)])
    flat = write_flat_list("flat", "0 1")
    from_list, from_tree = (ClassIndex.from_manifest(load_manifest(path)) for path in (source, "s"))
    assert from_list.names == from_tree.names == ("bike", "mug")
    for classes in (from_list, from_tree):
        assert match_labels(classes, renumbered) == ["mug", "bike"]
    assert match_labels(from_list, flat) == ["mug", "bike"]
    with pytest.raises(UserError, match="source lacks: 0, 1"):
        match_labels(from_tree, flat)
    with pytest.raises(UserError, match="Use the same numbers"):
        match_labels(from_list, write_flat_list("shifted", "1 2"))


def test_directories_that_only_correlate_with_a_label_do_not_name_it():
    for name, offset in (("source.txt", 0), ("target.txt", 1)):
        rows = [
            (f"{camera}/{index}.jpg", side ^ offset ^ (index == 0))
            for side, camera in enumerate(("north", "south"))
            for index in range(5)
        ]
        write_list(name, rows)
    classes = ClassIndex.from_manifest(load_manifest("source.txt"))
    assert match_labels(classes, "target.txt") == list("0111110000")


def test_a_list_merges_spellings_of_a_word_but_not_of_a_code():
    manifest = load_manifest(write_flat_list("words", "cat Cat CAT dog"))
    assert ClassIndex.from_manifest(manifest).names == ("CAT", "dog")
    codes = write_flat_list("codes", "AA Aa aa")
    with pytest.raises(UserError, match=r"AA, Aa, aa of codes\.csv differ only in case"):
        ClassIndex.from_manifest(load_manifest(codes))
    nested = write_list("nested.csv", [(f"{name}/1.jpg", name) for name in ("AA", "Aa", "aa")])
    classes = ClassIndex.from_manifest(load_manifest(nested))
    assert match_labels(classes, codes) == ["AA", "Aa", "aa"]


def test_a_rare_variant_of_a_frequent_label_is_a_misspelling():
    target = write_flat_list("target", "zebra zebra zebra zebra zebar cat")
    with pytest.raises(UserError, match="'zebar', a likely misspelling"):
        match_labels(ClassIndex(["cat", "zebra"]), target)


def test_a_name_decoded_with_the_wrong_code_page_is_a_misspelling():
    with pytest.raises(UserError, match="likely misspelling"):
        check_spelling({"čaj".encode("cp1250").decode("cp1252"): 1}, ["čaj"], "list.csv")


@pytest.mark.parametrize("labels", ["EU NA SA", "-1 1", "-2 -1 0"])
def test_missing_value_markers_are_classes_among_similar_labels(labels):
    classes = ClassIndex.from_manifest(load_manifest(write_flat_list("source", labels)))
    assert sorted(classes.names) == sorted(labels.split())


@pytest.mark.parametrize("labels", ["NA Europe Asia", "-1 0 1"])
def test_missing_value_markers_are_classes_if_a_directory_has_their_name(labels):
    names, flat, tree = labels.split(), write_flat_list("flat", labels), create_tree("tree", labels)
    nested = write_list("nested.csv", [(f"tree/{name}/1.jpg", name) for name in names])
    with pytest.raises(UserError, match="line 1: the label is missing"):
        ClassIndex.from_manifest(load_manifest(flat))
    assert sorted(load_pair_manifests(flat, tree).class_names) == sorted(names)
    for source in (tree, nested):
        assert match_labels(ClassIndex.from_manifest(load_manifest(source)), flat) == names


@given(st.lists(st.text("aAb0 _", min_size=1, max_size=3), min_size=2, max_size=8, unique=True))
def test_distinct_directories_are_distinct_classes(names):
    manifest = ImageManifest("source", [f"{name}/1.jpg" for name in names], names, True)
    classes = ClassIndex.from_manifest(manifest)
    assert [classes.names[label] for label in classes.get_label_indices(manifest)] == names


def test_minus_one_in_a_target_array_is_a_missing_label_unless_the_source_has_that_class():
    def create_manifest(*labels):
        return ImageManifest("target", ["0", "1"], list(labels), is_array=True)

    assert ClassIndex(["0", "1"]).match_labels(create_manifest("-1", "-1")) is None
    assert ClassIndex(["-1", "1"]).match_labels(create_manifest("-1", "1")) == ["-1", "1"]
    with pytest.raises(UserError, match="have the label '-1'"):
        ClassIndex(["0", "1"]).match_labels(create_manifest("-1", "1"))


def test_a_json_list_is_refused_with_the_formats_to_use():
    with pytest.raises(UserError, match=r"as CSV, or as \.jsonl"):
        load_manifest(write_list("labels.json", []))
