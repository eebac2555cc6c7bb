"""The readers of the published formats, on generated files."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from tests.support import published_files
from tests.support.published_files import DATASET_FACTORIES, LABELS, get_dataset_name, write_files
from uda_bench import DataStore, Split, UserError
from uda_bench.data.formats.image_files import resize_by_area
from uda_bench.data.pair import split_pair
from uda_bench.plugins.registry import PAIRS

DATA = Path("data")


@pytest.fixture
def store():
    return DataStore(DATA, "cache")


def install_datasets(*factories, unpacked=False):
    for factory in factories:
        write_files(factory()[0], DATA / get_dataset_name(factory), unpacked)


@pytest.mark.parametrize("unpacked", [False, True])
@pytest.mark.parametrize("factory", DATASET_FACTORIES)
def test_format_is_read_packed_or_unpacked_without_writing_to_data_directory(
    store, factory, unpacked
):
    install_datasets(factory, unpacked=unpacked)
    paths_before = sorted(DATA.rglob("*"))
    dataset = store.load(get_dataset_name(factory))
    assert isinstance(dataset.train.images, np.memmap)
    np.testing.assert_array_equal(dataset.train.images, factory()[1])
    np.testing.assert_array_equal(dataset.train.labels, LABELS)
    assert dataset.name == "synsigns" or sorted(dataset.test.labels) == sorted(LABELS)
    assert "10 train images where the full set has" in dataset.caveat
    assert sorted(DATA.rglob("*")) == paths_before


@pytest.mark.parametrize("in_dataset_directory", [False, True])
@pytest.mark.parametrize(
    ("factory", "directory"),
    [
        (published_files.create_mnist, "MNIST/raw"),
        (published_files.create_usps_libsvm, ""),
        (published_files.create_svhn, ""),
        (published_files.create_cifar10, ""),
        (published_files.create_stl10, ""),
        (published_files.create_gtsrb_torchvision, "gtsrb"),
    ],
)
def test_torchvision_download_directories_are_found(
    store, factory, directory, in_dataset_directory
):
    files, images = factory()
    for unpacked in (False, True):
        write_files(
            files,
            DATA / (get_dataset_name(factory) if in_dataset_directory else "") / directory,
            unpacked,
        )
    np.testing.assert_array_equal(store.load(get_dataset_name(factory)).train.images, images)


def test_torchvision_gtsrb_is_marked_in_every_table(cli):
    install_datasets(published_files.create_synsigns, published_files.create_gtsrb_torchvision)
    assert cli("run --method source-only --pair synsigns-gtsrb --steps 1")[0] == 0
    for table_format in ("text", "markdown", "latex", "csv", "json"):
        assert "where the full set has 39,209" in cli(f"table --format {table_format}")[1]


def test_fashion_mnist_is_not_matched_as_mnist(store):
    write_files(published_files.create_mnist()[0], DATA / "FashionMNIST" / "raw")
    with pytest.raises(UserError, match="mnist is not in"):
        store.load("mnist")


def test_a_dataset_is_decoded_once_until_a_file_changes(store, capsys):
    install_datasets(published_files.create_synsigns, unpacked=True)
    first = store.load("synsigns")
    assert store.load("synsigns").fingerprint == first.fingerprint
    assert capsys.readouterr().err.count("Decoding") == 1

    labels = DATA / "synsigns" / "synthetic_data" / "train_labelling.txt"
    labels.write_text(labels.read_text().replace("0.png 3", "0.png 4"))
    second = store.load("synsigns")
    assert (second.train.labels[0], second.fingerprint != first.fingerprint) == (4, True)
    assert os.name == "nt" or len([*Path("cache").iterdir()]) == 1


def test_a_truncated_cache_is_rebuilt(store):
    install_datasets(published_files.create_usps)
    store.load("usps")
    os.truncate(next(Path("cache").glob("*/train-images.npy")), 500)
    np.testing.assert_array_equal(store.load("usps").train.images, published_files.create_usps()[1])


@pytest.mark.parametrize("factory", DATASET_FACTORIES)
@pytest.mark.parametrize(
    "corrupt", [lambda data: data[: len(data) // 2], lambda _: b"<html>", lambda _: b""]
)
def test_a_corrupt_file_is_named_and_kept(store, factory, corrupt):
    files = factory()[0]
    name = next(iter(files))
    write_files(files | {name: corrupt(files[name])}, DATA / get_dataset_name(factory))
    with pytest.raises(UserError, match=f"cannot be read from .*{name}"):
        store.load(get_dataset_name(factory))
    assert (DATA / get_dataset_name(factory) / name).exists()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((32, 32, 3, 1000), np.uint8), "inflates beyond the limit"),
        ({"nested": np.zeros(3)}, "X is not an array of numbers"),
    ],
)
def test_a_matlab_file_size_is_checked_before_decompression(store, monkeypatch, images, message):
    monkeypatch.setattr("uda_bench.data.archives.MIN_DECOMPRESSED_SIZE_LIMIT", 1 << 20)
    (directory := store.data / "svhn").mkdir(parents=True)
    for split in ("train", "test"):
        savemat(directory / f"{split}_32x32.mat", {"X": images, "y": [1]}, do_compression=True)
    with pytest.raises(UserError, match=message):
        store.load("svhn")


def test_a_parquet_row_count_is_checked_before_allocation(store):
    content = published_files.create_parquet([{"label": 0}] * 30_000, row_group_size=None)
    write_files({"svhn-train.parquet": content, "svhn-test.parquet": content}, DATA / "svhn")
    with pytest.raises(UserError, match="inflates beyond the limit"):
        store.load("svhn")


def test_a_missing_image_is_an_error_in_the_full_synsigns(store):
    install_datasets(published_files.create_synsigns, unpacked=True)
    (DATA / "synsigns/synthetic_data/train/4.png").unlink()
    with pytest.raises(UserError, match=r"4\.png' is missing"):
        store.load("synsigns")


def test_a_pickle_that_would_run_code_is_refused(store):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    install_datasets(published_files.create_cifar10, unpacked=True)
    (DATA / "cifar10" / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(UserError, match="would run"):
        store.load("cifar10")
    assert not Path("ran").exists()


def test_cifar_and_stl_share_nine_classes(store):
    install_datasets(published_files.create_cifar10, published_files.create_stl10)
    label_maps = {
        "stl-cifar": {0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 7: 6, 8: 7, 9: 8},
        "cifar-stl": {0: 0, 2: 1, 1: 2, 3: 3, 4: 4, 5: 5, 6: 6, 8: 7, 9: 8},
    }
    for name, label_map in label_maps.items():
        target = split_pair(PAIRS[name].factory(store), "test", 0).target_train
        target = target[target.rows.argsort()]
        assert target.labels.tolist() == [
            label_map[label] for label in LABELS if label in label_map
        ]
        assert LABELS[target.rows].tolist() == [label for label in LABELS if label in label_map]


@pytest.mark.parametrize(
    ("pair", "shape"),
    [
        ("usps-mnist", (1, 28, 28)),
        ("mnist-svhn", (3, 32, 32)),
        ("syndigits-svhn", (3, 32, 32)),
        ("mnist-mnistm", (3, 32, 32)),
        ("svhn-usps", (3, 32, 32)),
        ("optdigits-mnist", (1, 28, 28)),
    ],
)
def test_any_two_digit_sets_train_together(run, pair, shape):
    install_datasets(
        published_files.create_mnist, published_files.create_usps, published_files.create_svhn
    )
    install_datasets(published_files.create_syndigits, published_files.create_mnistm)
    record = run(pair=pair, steps=1)
    assert (record.status, record.image_shape) == ("finished", shape)


def test_the_embedded_target_is_scikit_learns_digits_split_in_order():
    from sklearn.datasets import load_digits

    pair = PAIRS["fonts-optdigits"].factory(DataStore())
    labels = np.concatenate([pair.target.train.labels, pair.target.test.labels])
    np.testing.assert_array_equal(labels, load_digits().target)
    assert np.bincount(pair.source.train.labels).tolist() == [300] * 10
    assert pair.source.train.images.max((1, 2, 3)).min() > 127


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 12))
def test_area_resizing_is_the_mean_over_a_common_grid(height, width, size):
    image = published_files.create_images(height, width, 3)[0]
    upsampled = image.repeat(size, 0).repeat(size, 1).reshape(size, height, size, width, 3)
    np.testing.assert_allclose(resize_by_area(image, size), upsampled.mean((1, 3)), atol=0.501)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (np.zeros((2, 4, 4)), None),
        (np.zeros((2, 3, 4, 4), np.uint8), None),
        (np.zeros((0, 4, 4), np.uint8), None),
        (np.zeros((2, 4, 4), np.uint8), [0]),
        (np.zeros((2, 4, 4), np.uint8), [0, 0.5]),
        (np.zeros((2, 4, 4), np.uint8), ["cat", "dog"]),
    ],
)
def test_invalid_arrays_are_refused(images, labels):
    with pytest.raises(UserError):
        Split(images, labels)


def test_status_get_and_preview(cli):
    install_datasets(published_files.create_usps)

    def get_status_line(name):
        return next(line for line in cli("data status")[1].splitlines() if line.startswith(name))

    assert get_status_line("usps").split()[1] == "found"
    assert "train-images-idx3-ubyte.gz" in get_status_line("mnist ")
    assert cli("data get usps-optdigits")[0] == 0
    assert "ready     10 train, 10 test; not official" in get_status_line("usps")
    assert cli("data preview usps-optdigits -o views.png")[0] == 0
    assert Path("views.png").read_bytes().startswith(b"\x89PNG")
