"""Helpers for tests of manifests, which need file names but no pixels."""

from pathlib import Path

from uda_bench.data.custom_manifests import read_custom_manifests
from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.data.images.collection import read_manifest


def touch_files(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def create_tree(root, directories, image_count=1):
    """Create empty images in each of the space-separated `directories`, and return `root`."""
    for directory in directories.split() if isinstance(directories, str) else directories:
        touch_files(*(f"{root}/{directory}/{index + 1}.jpg" for index in range(image_count)))
    return root


def write_list(path, rows):
    """Write (path, label) rows as CSV, create the images, and return `path`."""
    touch_files(*(image_path for image_path, _ in rows))
    Path(path).write_text("".join(f"{image_path},{label}\n" for image_path, label in rows))
    return path


def load_manifest(path):
    return read_manifest(Path(path), Path("cache"))


def load_pair_manifests(source, target, target_test=None):
    paths = CustomDataPaths(source=source, target=target, target_test=target_test)
    return read_custom_manifests(paths, Path("cache"))


def get_image_names(manifests, labeled_manifest):
    labels = labeled_manifest.labels
    return None if labels is None else [manifests.class_names[label] for label in labels]
