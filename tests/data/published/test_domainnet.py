"""DomainNet, on small generated domains with the same layout."""

from pathlib import Path

import pytest

import uda_bench
from tests.support.published_files import create_domainnet, write_files
from uda_bench import DataStore, UserError
from uda_bench.data.pair import split_pair
from uda_bench.plugins.registry import PAIRS

DIRECTORY = Path("data/domainnet")
CLASSES = ["axe", "The_Mona_Lisa", "t-shirt", "zebra"]
PAINTING_CLASSES = ["axe", "The_Mona_Lisa", "zebra"]


@pytest.fixture(autouse=True)
def write_domains():
    write_files(create_domainnet("painting", PAINTING_CLASSES * 3, CLASSES), DIRECTORY)
    write_files(create_domainnet("real", CLASSES * 3, CLASSES * 2), DIRECTORY)


def load_pair(name):
    return PAIRS[f"domainnet-{name}"].factory(DataStore())


def test_the_lists_define_the_splits_and_the_directories_the_classes():
    dataset = DataStore().load("domainnet/real")
    for name, split in (("train", dataset.train), ("test", dataset.test)):
        lines = (DIRECTORY / f"real_{name}.txt").read_text().splitlines()
        actual = {
            f"real/{dataset.classes[label]}/{Path(split.paths[row]).name}"
            for row, label in zip(split.rows, split.labels, strict=True)
        }
        assert actual == {line.split()[0] for line in lines}
    assert dataset.caveat.startswith("12 train images where the full set has 120,906, 8 test")


@pytest.mark.parametrize("subdirectory", ["", "real"])
def test_an_unpacked_copy_with_separate_lists_is_the_same_dataset(subdirectory):
    files = create_domainnet("real", CLASSES * 3, CLASSES * 2)
    archive = {"real.zip": files.pop("real.zip")}
    write_files(archive, Path("unpacked/DomainNet", subdirectory), unpacked=True)
    write_files(files, Path("unpacked/DomainNet/image_list"))
    expected = DataStore().load("domainnet/real").fingerprint
    assert DataStore("unpacked").load("domainnet/real").fingerprint == expected


def test_painting_as_a_source_lacks_the_t_shirt():
    pair = load_pair("painting-real")
    assert (set(pair.classes), pair.target_only_classes) == (set(PAINTING_CLASSES), ("t-shirt",))
    subsets = split_pair(pair, "test", 0)
    assert sorted(subsets.source_validation.labels) == [0, 1, 2]
    assert sorted(subsets.target_test.labels) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_painting_as_a_target_is_scored_on_its_t_shirts():
    pair = load_pair("real-painting")
    assert (len(pair.classes), list(pair.notes), pair.transductive) == (4, [], False)
    assert sorted(split_pair(pair, "test", 0).target_test.labels) == [0, 1, 2, 3]


def test_a_table_states_that_t_shirts_count_as_errors(photos):
    record = photos("source-only", "domainnet-painting-real", steps=2)
    assert record.status == "finished"
    assert "the source lacks (t-shirt). Their images count as errors." in uda_bench.table()
    assert "same images that it adapts to" not in uda_bench.table()


def test_a_missing_list_or_image_is_named():
    with (DIRECTORY / "real_test.txt").open("a") as file:
        file.write("real/axe/absent.jpg 0\n")
    with pytest.raises(UserError, match=r"line 9: there is no file real/axe/absent\.jpg"):
        DataStore().load("domainnet/real")
    (DIRECTORY / "real_test.txt").unlink()
    with pytest.raises(UserError, match=r"Put real_test\.txt in .*domainnet"):
        DataStore().load("domainnet/real")
