"""DomainNet: six domains of 345 classes, each an archive with a train list and a test list."""

from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from uda_bench.data.class_names import sort_names
from uda_bench.data.dataset import Dataset
from uda_bench.data.images.classes import ClassIndex, convert_to_indices
from uda_bench.data.images.collection import extract_if_archive
from uda_bench.data.images.decoding import ResizeSpec
from uda_bench.data.images.list_files import read_list_file
from uda_bench.data.images.manifest import ImageManifest, get_parent_name
from uda_bench.data.images.pixel_cache import (
    FileSplit,
    compute_file_fingerprint,
    load_decoded_images,
)
from uda_bench.data.published.photos import find_directory
from uda_bench.data.published.spec import DatasetDistribution, DatasetSpec, RemoteFile

DOMAINNET_IMAGE_COUNTS = {
    "clipart": {"train": 33_525, "test": 14_604},
    "infograph": {"train": 36_023, "test": 15_582},
    "painting": {"train": 50_416, "test": 21_850},
    "quickdraw": {"train": 120_750, "test": 51_750},
    "real": {"train": 120_906, "test": 52_041},
    "sketch": {"train": 48_212, "test": 20_916},
}

_BASE_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source/"
# The archives below groundtruth/ are the cleaned versions, to which the lists refer.
_MD5_BY_PATH = {
    "groundtruth/clipart.zip": "cd0d8f2d77a4e181449b78ed62bccf1e",
    "domainnet/txt/clipart_train.txt": "b4349693a7f9c05c53955725c47ed6cb",
    "domainnet/txt/clipart_test.txt": "f5ddbcfd657a3acf9d0f7da10db22565",
    "infograph.zip": "720380b86f9e6ab4805bb38b6bd135f8",
    "domainnet/txt/infograph_train.txt": "379b50054f4ac2018dca4f89421b92d9",
    "domainnet/txt/infograph_test.txt": "779626b50869edffe8ea6941c3755c71",
    "groundtruth/painting.zip": "1ae32cdb4f98fe7ab5eb0a351768abfd",
    "domainnet/txt/painting_train.txt": "7db0e7ca73ad9982f6e1f7f3ef372c0a",
    "domainnet/txt/painting_test.txt": "232b35dc53f26d414686ae579e38d9b5",
    "quickdraw.zip": "bdc1b6f09f277da1a263389efe0c7a66",
    "domainnet/txt/quickdraw_train.txt": "b732ced3939ac8efdd8c0a889dca56cc",
    "domainnet/txt/quickdraw_test.txt": "c1a828fdfe216fb109f1c0083a252c6f",
    "real.zip": "dcc47055e8935767784b7162e7c7cca6",
    "domainnet/txt/real_train.txt": "8ebf02c2075fadd564705f0dc7cd6291",
    "domainnet/txt/real_test.txt": "6098816791c3ebed543c71ffa11b9054",
    "sketch.zip": "658d8009644040ff7ce30bb2e820850f",
    "domainnet/txt/sketch_train.txt": "1233bd18aa9a8a200bf4cecf1c34ef3e",
    "domainnet/txt/sketch_test.txt": "d8a222e4672cfd585298aa14d02ea441",
}


def _create_remote_file(name: str, unpacked_directory_names: tuple[str, ...] = ()) -> RemoteFile:
    (path,) = (path for path in _MD5_BY_PATH if path.rpartition("/")[2] == name)
    checksum = f"md5:{_MD5_BY_PATH[path]}"
    return RemoteFile(name, [_BASE_URL + path], checksum, (), unpacked_directory_names)


def _create_domain_spec(domain: str) -> DatasetSpec:
    image_counts = DOMAINNET_IMAGE_COUNTS[domain]
    archive = _create_remote_file(f"{domain}.zip", (domain,))
    lists = [_create_remote_file(f"{domain}_{split}.txt") for split in image_counts]
    return DatasetSpec(
        f"domainnet/{domain}",
        (),
        [DatasetDistribution([archive, *lists])],
        image_counts,
        download_page="http://ai.bu.edu/M3SDA/",
        photo_directory=domain,
    )


DOMAINNET_DATASET_SPECS = list(map(_create_domain_spec, DOMAINNET_IMAGE_COUNTS))


def load_domainnet(
    dataset_spec: DatasetSpec, paths: list[Path], resize: ResizeSpec, cache_directory: Path
) -> Dataset:
    """Load one domain from the `paths` of its images, its train list and its test list.

    Classes that occur only in the test list come last.
    """
    images_path, *list_paths = paths
    directory = find_directory(
        dataset_spec.photo_directory, extract_if_archive(images_path, cache_directory)
    )
    train_paths, test_paths = (read_list_file(path, directory.parent).paths for path in list_paths)
    manifest = ImageManifest(directory, train_paths + test_paths)
    image_classes = list(map(get_parent_name, manifest.paths))
    train_classes = sort_names(set(image_classes[: len(train_paths)]))
    classes = ClassIndex(train_classes).extend_names(image_classes)
    labels = convert_to_indices(image_classes, classes)
    (decoded_images,) = load_decoded_images([manifest], resize, cache_directory)
    is_train = np.arange(len(labels)) < len(train_paths)
    train, test = (decoded_images.split(labels, mask) for mask in (is_train, ~is_train))
    caveat = dataset_spec.describe_count_mismatch({"train": train, "test": test})
    for file, path in zip(dataset_spec.distributions[0].files[1:], list_paths, strict=True):
        if not caveat and not file.matches_checksum(path):
            caveat = f"{file.name} has another checksum"
    fingerprint = compute_file_fingerprint(resize, train, test)
    return Dataset(dataset_spec.name, classes, train, test, False, caveat, fingerprint)


def drop_test_only_classes(domain: Dataset) -> Dataset:
    """Return `domain` as a source, without the classes that have no training image.

    Painting's only t-shirts are two test images. Without them, a target's t-shirts are handled
    like any other class that the source lacks.
    """
    assert domain.train.labels is not None
    class_count = int(domain.train.labels.max()) + 1
    if class_count == len(domain.classes):
        return domain
    test = copy(domain.test)
    assert isinstance(test, FileSplit) and test.labels is not None
    mask = test.labels < class_count
    test.rows, test.labels, test.digests = test.rows[mask], test.labels[mask], test.digests[mask]
    return replace(domain, classes=domain.classes[:class_count], test=test if mask.any() else None)
