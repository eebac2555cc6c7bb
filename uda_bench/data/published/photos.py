"""The photo benchmarks: VisDA-2017, Office-Home and Office-31."""

from dataclasses import replace
from pathlib import Path

from uda_bench.data.class_names import normalize_name
from uda_bench.data.dataset import Dataset
from uda_bench.data.images.classes import ClassIndex
from uda_bench.data.images.collection import extract_if_archive
from uda_bench.data.images.decoding import ResizeSpec
from uda_bench.data.images.directories import read_directory
from uda_bench.data.images.list_files import read_list_file
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.data.images.pixel_cache import compute_file_fingerprint, load_decoded_images
from uda_bench.data.published.spec import (
    DatasetDistribution,
    DatasetSpec,
    GitHubSnapshot,
    HubSnapshot,
    RemoteFile,
    get_drive_urls,
)
from uda_bench.utils.errors import UserError

VISDA_CLASSES = (
    *("aeroplane", "bicycle", "bus", "car", "horse", "knife"),
    *("motorcycle", "person", "plant", "skateboard", "train", "truck"),
)
# Each domain's directory name and image count.
OFFICE_HOME = {
    "art": ("Art", 2_427),
    "clipart": ("Clipart", 4_365),
    "product": ("Product", 4_439),
    "real": ("Real World", 4_357),
}
OFFICE_31 = {"amazon": ("amazon", 2_817), "dslr": ("dslr", 498), "webcam": ("webcam", 795)}

_VISDA_LIST_NAME = "image_list.txt"
_MAX_SEARCH_DEPTH = 4

_OFFICE_HOME_FINGERPRINT = "ff3ca33e83c8e54b19588b4e04902a02"
_OFFICE_HOME_SNAPSHOTS = [
    GitHubSnapshot(
        repository="AndreaCominelli/ROS_AMLProject",
        revision="a02d1c63f9995b30ccc996d4b87903a98a4861fd",
        subdirectory="data/OfficeHome",
        file_name_pattern=r".*\.jpg",
        file_count=15_588,
        fingerprint=_OFFICE_HOME_FINGERPRINT,
    ),
    HubSnapshot(
        repository="flwrlabs/office-home",
        revision="d430d44779e929b335be368ab3456484e5de36bb",
        file_count=15_588,
        fingerprint=_OFFICE_HOME_FINGERPRINT,
    ),
]
_OFFICE_31_SNAPSHOT = GitHubSnapshot(
    repository="syorami/DDC-transfer-learning",
    revision="9090f7fdd7c149c6158c5145b516abee97bb0944",
    subdirectory="data/Office31",
    file_name_pattern=r".*\.jpg",
    file_count=4_110,
    fingerprint="5ad173926bd7cda44afe5b49292e154b",
)


def _create_visda_spec(split_name: str, image_count: int, drive_id: str) -> DatasetSpec:
    name = f"{split_name}.tar"
    urls = [f"http://csr.bu.edu/ftp/visda17/clf/{name}", *get_drive_urls(drive_id)]
    return DatasetSpec(
        f"visda/{split_name}",
        VISDA_CLASSES,
        [DatasetDistribution([RemoteFile(name, urls, unpacked_directory_names=[split_name])])],
        {"train": image_count},
        photo_directory=split_name,
    )


def _create_office_home_spec(domain: str, directory_name: str, image_count: int) -> DatasetSpec:
    stem = "OfficeHomeDataset_10072016"
    spellings = [directory_name.replace(" ", separator) for separator in (" ", "_", "")]
    file = RemoteFile(
        f"{stem}.zip",
        get_drive_urls("0B81rNlvomiwed0V1YUxQdC1uOTg", "0-2SNWq0CDAuWOBRRBL7ZZsw"),
        "md5:b1c14819770c4448fd5b6d931031c91c",
        unpacked_directory_names=[stem, *spellings],
        snapshots=_OFFICE_HOME_SNAPSHOTS,
    )
    return DatasetSpec(
        f"officehome/{domain}",
        (),
        [DatasetDistribution([file])],
        {"train": image_count},
        download_page="https://www.hemanthdv.org/officeHomeDataset.html",
        photo_directory=directory_name,
    )


def _create_office_31_spec(domain: str, directory_name: str, image_count: int) -> DatasetSpec:
    original = RemoteFile(
        "domain_adaptation_images.tar.gz",
        get_drive_urls("0B4IapRTv9pJ1WGZVd1VDMmhwdlE", "0-gNMHVtZfRAyO_t2_WrOunA"),
        "md5:1b536d114869a5a8aa4580b89e9758fb",
        unpacked_directory_names=[directory_name],
        snapshots=[_OFFICE_31_SNAPSHOT],
    )
    # pytorch-adapt's archive, which is no longer hosted.
    repacked = RemoteFile("office31.tar.gz", checksum="md5:89818e596f3cdda1d56da0f077435faa")
    return DatasetSpec(
        f"office31/{domain}",
        (),
        [DatasetDistribution([original]), DatasetDistribution([repacked])],
        {"train": image_count},
        photo_directory=directory_name,
    )


PHOTO_DATASET_SPECS = [
    _create_visda_spec("train", 152_397, "0BwcIeDbwQ0XmdENwQ3R4TUVTMHc"),
    _create_visda_spec("validation", 55_388, "0BwcIeDbwQ0XmUEVJRjl4Tkd4bTA"),
    _create_visda_spec("test", 72_372, "0BwcIeDbwQ0XmdGttZ0k2dmJYQ2c"),
    *(_create_office_home_spec(domain, *details) for domain, details in OFFICE_HOME.items()),
    *(_create_office_31_spec(domain, *details) for domain, details in OFFICE_31.items()),
]


def load_photos(
    dataset_spec: DatasetSpec, path: Path, resize: ResizeSpec, cache_directory: Path
) -> Dataset:
    """Load one domain. By convention, all of its images are both its train and its test split."""
    directory = find_directory(
        dataset_spec.photo_directory, extract_if_archive(path, cache_directory)
    )
    if dataset_spec.name == "visda/test":
        manifest = _read_visda_test_manifest(directory, path.parent)
    else:
        manifest = read_directory(directory)
    if names := dataset_spec.classes:
        classes = ClassIndex(names, {str(index): name for index, name in enumerate(names)})
    else:
        names = ClassIndex.from_manifest(manifest).names
        classes = ClassIndex([normalize_name(name).replace(" ", "_") for name in names])
    (decoded_images,) = load_decoded_images([manifest], resize, cache_directory)
    train = decoded_images.split(classes.get_label_indices(manifest))
    test = None if train.labels is None else train
    caveat = None
    if len(train) != (official_count := dataset_spec.image_counts["train"]):
        caveat = f"{len(train):,} images where the full set has {official_count:,}"
    fingerprint = compute_file_fingerprint(resize, train)
    return Dataset(dataset_spec.name, classes.names, train, test, False, caveat, fingerprint)


def find_directory(name: str, root: Path) -> Path:
    """Search breadth-first for the directory `name`, ignoring case and word separators."""
    expected_name, directories = normalize_name(name).replace(" ", ""), [root]
    for _ in range(_MAX_SEARCH_DEPTH):
        for directory in directories:
            if normalize_name(directory.name).replace(" ", "") == expected_name:
                return directory
        directories = [
            child for parent in directories for child in sorted(parent.iterdir()) if child.is_dir()
        ]
    raise UserError(f"There is no directory {name!r} in {root}.")


def _read_visda_test_manifest(image_directory: Path, dataset_directory: Path) -> ImageManifest:
    """Prefer the list in `dataset_directory`: the labels were published after the archive."""
    for list_path in (dataset_directory / _VISDA_LIST_NAME, image_directory / _VISDA_LIST_NAME):
        if list_path.is_file():
            return read_list_file(list_path, images=image_directory)
    return replace(read_directory(image_directory), labels=None)
