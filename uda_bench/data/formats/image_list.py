"""PNG files with a list of `path label` lines: Syn-Signs and MNIST-M."""

from pathlib import Path

import numpy as np

from uda_bench.data.archives import read_members
from uda_bench.data.dataset import Split, Splits
from uda_bench.data.formats.image_files import decode_rgb
from uda_bench.utils import console


def read_synsigns(archive: Path, *, deduplicate: bool = False) -> Splits:
    """With `deduplicate`, use only the first occurrence of each line of the list."""
    files = read_members(archive, r".*\.png|train_labelling\.txt")
    return {"train": _decode_split(files, "train_labelling.txt", deduplicate=deduplicate)}


def read_mnistm(archive: Path) -> Splits:
    files = read_members(archive, r".*\.png|.*_labels\.txt")
    return {
        name: _decode_split(
            files, f"mnist_m_{name}_labels.txt", image_subdirectory=f"mnist_m_{name}/"
        )
        for name in ("train", "test")
    }


def _decode_split(
    files: dict[str, bytes],
    list_name: str,
    image_subdirectory: str = "",
    deduplicate: bool = False,
) -> Split:
    if not (list_path := next((name for name in files if name.endswith(list_name)), None)):
        raise KeyError(list_name)
    image_directory = list_path.removesuffix(list_name) + image_subdirectory
    entries = _parse_entries(list_name, files[list_path])
    if deduplicate:
        entries = list(dict.fromkeys(entries))
    images = []
    with console.track_progress("Decoding images", len(entries)) as advance:
        for name, _ in entries:
            images.append(decode_rgb(name, files[image_directory + name]))
            advance(1)
    return Split(np.array(images), [label for _, label in entries])


def _parse_entries(list_name: str, content: bytes) -> list[tuple[str, int]]:
    entries = []
    for line_number, line in enumerate(content.decode("utf-8-sig").splitlines(), 1):
        match line.split():
            case [name, label, *_] if label.isdecimal():  # Syn-Signs has a third field.
                entries.append((name, int(label)))
            case [_, *_]:
                raise ValueError(f"line {line_number} of {list_name} is not `path label`")
    return entries
