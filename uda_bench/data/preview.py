"""Draw a pair's preprocessed training images and their augmented views."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from uda_bench.augment import apply
from uda_bench.data.loader import ImageLoader, Preprocessor
from uda_bench.data.pair import Pair, split_pair
from uda_bench.nn import Domain
from uda_bench.plugins.registry import AUGMENTATIONS
from uda_bench.utils.files import StrPath
from uda_bench.utils.fonts import apply_fallback_fonts, warn_missing_glyphs
from uda_bench.utils.outputs import (
    create_overwrite_error,
    is_stream,
    validate_output_path,
    write_output,
)
from uda_bench.utils.rng import create_generator

CPU = torch.device("cpu")
COLUMN_COUNT = 12
_RASTER_SUFFIXES = ".png", ".jpg", ".jpeg"
SUFFIXES = *_RASTER_SUFFIXES, ".pdf", ".svg"
# Stored in the metadata of a PNG or JPEG preview, to distinguish it from a dataset's image.
_COMMENT = "uda-bench data preview"


def validate_preview_path(path: Path, inputs: Iterable[StrPath | None] = ()) -> None:
    """Raise `UserError` unless `path` is a valid output, and no image other than a preview."""
    validate_output_path(path, SUFFIXES, inputs)
    if path.is_file() and not is_stream(path) and _is_foreign_image(path):
        raise create_overwrite_error(path, "an image that is not a preview")


def write_preview(pair_name: str, pair: Pair, augment: str, path: Path) -> None:
    """Write one row of images per domain, each above two normal views and a weak view."""
    validate_preview_path(path)
    batches = _sample_batches(pair, augment)
    figure = Figure(figsize=(11, 6.6), layout="constrained")
    figure.suptitle(f"{pair_name}, {augment} augmentation", parse_math=False)
    for axes, (label, images) in zip(figure.subplots(len(batches)), batches.items(), strict=True):
        axes.imshow(_tile_images(images).numpy(), interpolation="nearest")
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
    warn_missing_glyphs(apply_fallback_fonts(figure))
    suffix = path.suffix.lower()
    write_output(path, _encode_figure(figure, suffix if suffix in SUFFIXES else ".png"))


def _sample_batches(pair: Pair, augment: str) -> dict[str, Tensor]:
    """Return the images of each row of the preview, by row label."""
    scheme = AUGMENTATIONS[augment].factory(pair)
    subsets = split_pair(pair, "holdout", seed=0)
    batches = {}
    for domain, subset in zip(Domain, (subsets.source_train, subsets.target_train), strict=True):
        generator = create_generator(CPU, "preview", domain.name)
        indices = torch.randperm(len(subset), generator=generator)[:COLUMN_COUNT]
        preprocessor = Preprocessor(pair.image_shape, padded=subset.dataset.padded)
        pixels = ImageLoader(subset, preprocessor, CPU).get_pixels(indices)
        images, statistics = preprocessor.preprocess(pixels)
        domain_name = domain.name.lower()
        batches[f"{domain_name}: {subset.dataset.name}"] = images
        for label, is_weak in (("view 1", False), ("view 2", False), ("weak view", True)):
            transforms = scheme.transforms(domain, is_weak)
            view = apply(transforms, images.clone(), generator, statistics)
            batches[f"{domain_name} {label}"] = view
    return batches


def _tile_images(images: Tensor) -> Tensor:
    """Concatenate standardized images horizontally, mapping -2.5 to black and 2.5 to white."""
    pixels = (images / 5 + 0.5).clamp(0, 1).expand(-1, 3, -1, -1)
    return torch.cat([*torch.nn.functional.pad(pixels, (1, 1), value=1)], 2).movedim(0, -1)


def _encode_figure(figure: Figure, suffix: str) -> bytes:
    options: dict[str, Any] = {}
    if suffix == ".png":
        options = {"metadata": {"comment": _COMMENT}}
    elif suffix in _RASTER_SUFFIXES:
        options = {"pil_kwargs": {"comment": _COMMENT}}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # `warn_missing_glyphs` summarizes them.
        figure.savefig(buffer, format=suffix[1:], dpi=120, bbox_inches="tight", **options)
    return buffer.getvalue()


def _is_foreign_image(path: Path) -> bool:
    """Return whether `path` is a raster image that `write_preview` did not write."""
    try:
        with Image.open(path) as image:
            return image.info.get("comment") not in (_COMMENT, _COMMENT.encode())
    except UnidentifiedImageError:
        return False
    except Image.DecompressionBombError:
        return True
