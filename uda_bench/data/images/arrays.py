"""Images given as arrays: from Python, or in a .npy or .npz file."""

import hashlib
import json
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from uda_bench.data import archives, cache
from uda_bench.data.dataset import iterate_chunks
from uda_bench.data.images.decoding import ImageDecodeError, remove_transparency
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import open_atomic_writer, write_atomically

# Images, or a tuple of images and labels.
Arrays = ArrayLike | tuple[ArrayLike, ArrayLike | None]

ARRAY_SUFFIXES = ".npy", ".npz"

_CHANNEL_COUNTS = 1, 3, 4


@dataclass(frozen=True, kw_only=True)
class ArrayManifest(ImageManifest):
    array_path: Path  # The .npy file: `origin`, or its copy in the cache if that is a .npz.


def store_arrays(arrays: Arrays, name: str, directory: Path) -> Path:
    """Write `arrays` below `directory` for worker processes, and return the .npy file's path."""
    images, labels = arrays if isinstance(arrays, tuple) and len(arrays) == 2 else (arrays, None)
    images = _normalize_axes(_stack_images(images, f"the {name}"), f"the {name}")
    names = None if labels is None else _format_labels(labels, len(images), f"the {name}")
    digest = hashlib.sha256(f"{images.shape}{images.dtype}{names}".encode())
    for chunk in iterate_chunks(images):
        digest.update(chunk.data)
    path = directory / f"arrays-{digest.hexdigest()[:16]}" / f"{name}.npy"
    _write_arrays(path, images, names)
    return path


def read_array_manifest(path: Path, cache_directory: Path) -> ImageManifest:
    """Read a .npz, or a .npy whose labels are an optional JSON list in the file of its stem."""
    array_path = _extract_npz(path, cache_directory) if path.suffix.lower() == ".npz" else path
    image_count, labels, label_error = len(open_array(array_path)), None, ""
    if (values := _read_json_labels(label_path := array_path.with_suffix(".json"))) is not None:
        try:
            labels = _format_labels(values, image_count, f"{path} in {label_path}")
        except UserError as error:
            label_error = str(error)
    indices = list(map(str, range(image_count)))
    return ArrayManifest(
        path, indices, labels, is_array=True, label_error=label_error, array_path=array_path
    )


def open_array(path: Path) -> NDArray[Any]:
    """Memory-map a .npy file as (count, height, width, channels)."""
    try:
        images = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a complete .npy file of numbers: {error}") from None
    return _normalize_axes(images, str(path))


def read_array_image(images: NDArray[Any], index: int) -> NDArray[Any]:
    """Return one image in native byte order, without a channel axis if it is grayscale."""
    image = np.asarray(images[index], images.dtype.newbyteorder("="))
    return image[..., 0] if image.shape[2] == 1 else image


def _write_arrays(path: Path, images: NDArray[Any], labels: list[str] | None) -> None:
    write_atomically(path.with_suffix(".json"), json.dumps(labels).encode())
    if path.exists() and path.stat().st_size > images.nbytes:  # Keep its decoded copy valid.
        return
    with open_atomic_writer(path) as file:
        cache.write_npy_header(file, images.shape, images.dtype.str)
        for chunk in iterate_chunks(images):
            file.write(chunk.data)


def _extract_npz(path: Path, cache_directory: Path) -> Path:
    """Return the path of a .npy copy in the cache, since a .npz cannot be memory-mapped."""
    entry = cache.get_entry_directory(cache_directory, "npz", [path])
    array_path = entry / "images.npy"
    cache.ensure_entry(
        entry, array_path.exists, lambda: _write_arrays(array_path, *_read_npz(path))
    )
    return array_path


def _read_npz(path: Path) -> tuple[NDArray[Any], list[str] | None]:
    """Identify the images and the labels by their shapes, whatever their keys."""
    limit = archives.get_max_decompressed_size(path.stat().st_size)
    try:
        with zipfile.ZipFile(path) as zip_file:
            byte_count = sum(member.file_size for member in zip_file.infolist())
        if byte_count > limit:
            raise ValueError(f"it expands beyond the limit of {limit:,} bytes. Use np.savez.")
        with np.load(path) as npz:
            arrays = {key: np.asarray(array) for key, array in npz.items()}
    except (ValueError, *archives.CORRUPT_ARCHIVE_ERRORS) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    images = [array for array in arrays.values() if array.ndim >= 3]
    labels = [
        array
        for array in arrays.values()
        if images and array.ndim < 3 and array.shape[:1] == images[0].shape[:1]
    ]
    if len(images) != 1 or len(labels) > 1:
        contents = ", ".join(f"{key} {array.shape}" for key, array in arrays.items())
        raise UserError(
            f"{path} must have one array of (count, height, width[, channels]) images and at most "
            f"one of labels, but has {contents}. Save each split with "
            "np.savez(FILE, images=..., labels=...)."
        )
    pixels = _normalize_axes(images[0], str(path))
    return pixels, _format_labels(labels[0], len(pixels), str(path)) if labels else None


def _read_json_labels(path: Path) -> list[Any] | None:
    """Return the file's list of scalars, or None if it is missing or has other content."""
    try:
        values = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    if isinstance(values, list) and not any(isinstance(value, list | dict) for value in values):
        return values
    return None


def _stack_images(images: Any, description: str) -> NDArray[Any]:
    try:
        if isinstance(images, list):
            return np.asarray([*map(_convert_pil_image, images)])
        return np.asarray(_convert_pil_image(images))
    except ImageDecodeError as error:
        raise UserError(f"An image of {description} {error}.") from None
    except (RuntimeError, TypeError) as error:  # A tensor on a GPU, with a gradient or in bfloat16.
        raise UserError(f"Cannot convert {description} to a NumPy array: {error}") from None
    except ValueError:
        raise UserError(
            f"The arrays of {description} differ in size. Use image files for mixed sizes, "
            "and pass labels as a tuple: (images, labels)."
        ) from None


def _convert_pil_image(image: Any) -> Any:
    if not isinstance(image, Image.Image):
        return image
    is_wide = image.mode.startswith(("I", "F"))
    return np.asarray(image if is_wide else remove_transparency(image).image)


def _normalize_axes(images: NDArray[Any], description: str) -> NDArray[Any]:
    """Return a view of `images` as (count, height, width, channels)."""
    shape = images.shape
    if images.ndim == 1 and images.size and isinstance(images[0], str | Path):
        raise UserError(
            f"Expected {description} to be one path, got {len(images):,}. "
            "Pass their directory, or a file that lists them."
        )
    if images.ndim == 2 and (image_shape := _infer_flattened_shape(*shape)):
        raise UserError(
            f"The shape {shape} of {description} can mean one image or {shape[0]:,} flattened "
            f"ones. Reshape it to {(1, *shape)} or to {(shape[0], *image_shape)}."
        )
    if images.ndim == 2 or (images.ndim == 3 and shape[2] in _CHANNEL_COUNTS):
        images = images[None]  # One image.
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[3] not in _CHANNEL_COUNTS:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in _CHANNEL_COUNTS or not images.size:
        raise UserError(
            f"Expected {description} to be a path, or images of (count, height, width) with 1, 3 "
            f"or 4 channels first or last. It has the shape {shape}."
        )
    if images.dtype.kind not in "biuf":
        raise UserError(f"The images of {description} must be real numbers, not {images.dtype}.")
    return images


def _infer_flattened_shape(row_count: int, column_count: int) -> tuple[int, ...] | None:
    """Return the shape of a square image that has `column_count` values, if there is one."""
    for channels in ((), (3,)):
        side = math.isqrt(column_count // math.prod(channels))
        if math.prod(shape := (side, side, *channels)) == column_count != row_count:
            return shape
    return None


def _format_labels(labels: Any, image_count: int, description: str) -> list[str]:
    if _is_one_hot(values := np.asarray(labels)):
        values = values.argmax(1)
    if values.shape not in ((image_count,), (image_count, 1)):
        raise UserError(
            f"The {image_count} images of {description} have labels of shape {values.shape}."
        )
    if values.dtype.kind == "f":
        if (values != values.round()).any():
            raise UserError(f"The labels of {description} must be names or integers.")
        values = values.astype(np.int64)
    elif values.dtype.kind == "S":
        values = np.strings.decode(values, errors="replace")
    if {"None", "nan", "<NA>", ""} & set(names := list(map(str, values.ravel().tolist()))):
        raise UserError(f"Some labels of {description} are missing. Label every image, or none.")
    return names


def _is_one_hot(values: NDArray[Any]) -> bool:
    if values.ndim != 2 or values.shape[1] < 2 or values.dtype.kind not in "biuf":
        return False
    return bool((np.count_nonzero(values, axis=1) == 1).all() and (values.max(1) == 1).all())
