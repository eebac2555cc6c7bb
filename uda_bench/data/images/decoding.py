"""Decode one image to 8-bit RGB, or raise an error where that would discard its content."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from uda_bench.data.dataset import Images
from uda_bench.data.images.intensity import IntensityWindow, quantize_samples

MAX_PIXEL_COUNT = 120_000_000
# An alpha channel is a mask: most of its pixels are transparent or opaque. A band is not.
MAX_TRANSLUCENT_FRACTION, MIN_OPAQUE_ALPHA = 0.9, 250
# The background is black where that gives more contrast than white by this factor.
BLACK_BACKGROUND_CONTRAST_RATIO = 8
# The mean quantization step of JPEG quality 75, assumed for WebP and AVIF.
DEFAULT_QUANTIZATION_STEP = 29.0

_FORMATS = {
    "JPEG": "jpg jpeg jpe jfif",
    "PNG": "png",
    "WEBP": "webp",
    "AVIF": "avif",
    "BMP": "bmp",
    "GIF": "gif",
    "TIFF": "tif tiff",
    "PPM": "ppm pgm pbm pnm",
}
# These count as images, so that they are refused by name instead of skipped.
_UNSUPPORTED = "heic heif hif jxl jp2 svg psd tga exr dcm dng cr2 cr3 nef arw raf orf rw2"
_UNSUPPORTED_SUFFIXES = tuple(f".{suffix}" for suffix in _UNSUPPORTED.split())
_SUFFIXES = (
    *(f".{suffix}" for suffix in " ".join(_FORMATS.values()).split()),
    *_UNSUPPORTED_SUFFIXES,
)
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_TOO_LARGE = f"has more than {MAX_PIXEL_COUNT:,} pixels"
_UNSUPPORTED_FORMAT = "has a format that is not read: convert it to JPEG or PNG"

# tifffile logs irregular metadata, which would otherwise go to standard error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class ResizeSpec(NamedTuple):
    """The stored image size. Images are stretched to it, or center-cropped if `cropped`."""

    height: int
    width: int
    cropped: bool = False


# For photos, under a protocol that sets no size.
DEFAULT_PHOTO_RESIZE = ResizeSpec(128, 128)


class ImageDecodeError(ValueError):
    """The message continues a sentence that starts with the image's path."""


@dataclass(slots=True)
class RGBImage:
    """An upright, opaque 8-bit image, and how it was converted."""

    image: Image.Image
    has_black_background: bool = False
    samples: NDArray[Any] | None = None  # The original color values, unless they are uint8.
    quantization_step: float = 0.0  # The mean step of a lossy format.
    jpeg_tables: dict[int, list[int]] | None = None  # Its quantization tables, if a JPEG.


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def read_image_size(file: BinaryIO) -> tuple[int, int]:
    """Return (height, width) from the file's header."""
    with _translate_errors(file):
        if (page := _find_tiff_page(file)) is not None:
            return page.imagelength, page.imagewidth
        image = _open_image(file)
        return image.height, image.width


def decode_image(file: BinaryIO, min_side: int, window: IntensityWindow | None = None) -> RGBImage:
    """Decode `file`. A large JPEG is reduced while decoding, to no less than `min_side`."""
    with _translate_errors(file):
        page = _find_tiff_page(file)
        if page is not None and (samples := _read_tiff_samples(page)) is not None:
            return _convert_file_samples(samples, window, page.tags.valueof("Orientation", 1))
        image = _open_image(file)
        if page is not None:
            image.seek(page.index)
        # The further frames of a phone's JPEG (MPO) are previews, depth maps or gain maps.
        elif image.format != "MPO" and (frame_count := getattr(image, "n_frames", 1)) > 1:
            raise ImageDecodeError(f"has {frame_count} frames: save each as a separate file")
        if (samples := _read_wide_samples(image, file)) is not None:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            return _convert_file_samples(samples, window, orientation)
        image.draft(None, (min_side, min_side))
        ImageOps.exif_transpose(image, in_place=True)  # This also loads the pixels.
        decoded = remove_transparency(image)
        if tables := getattr(image, "quantization", None):
            decoded.jpeg_tables = tables
            decoded.quantization_step = sum(tables[min(tables)]) / 64
        elif image.format in ("WEBP", "AVIF"):
            decoded.quantization_step = DEFAULT_QUANTIZATION_STEP
        return decoded


def convert_samples(samples: NDArray[Any], window: IntensityWindow | None = None) -> RGBImage:
    """Convert an array of (height, width[, channels]), with alpha as channel 2 or 4."""
    if samples.dtype == np.uint8:
        return remove_transparency(Image.fromarray(samples))
    if not np.isfinite(samples).all():
        raise ImageDecodeError("has NaN or infinite values: replace them with numbers")
    colors, alpha = _split_alpha(samples)
    pixels = quantize_samples(colors, window)
    if alpha is not None:
        pixels = np.dstack([pixels, quantize_samples(alpha, None)])
    decoded = remove_transparency(Image.fromarray(pixels))
    decoded.samples = colors
    return decoded


def resize_image(image: Image.Image, resize: ResizeSpec) -> Images:
    """Return the pixels of an opaque 8-bit `image` as (resize.height, resize.width, 3)."""
    size = resize.width, resize.height
    image = image if image.mode == "RGB" else image.convert("RGB")
    if image.size == size:  # Pillow would copy it.
        return np.asarray(image)
    if resize.cropped:
        return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))


@contextmanager
def _translate_errors(file: BinaryIO) -> Iterator[None]:
    """Convert the decoders' exceptions to `ImageDecodeError`."""
    try:
        # Pillow warns about irregular metadata, and about sizes below MAX_PIXEL_COUNT.
        with warnings.catch_warnings(action="ignore"):
            yield
    except ImageDecodeError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise ImageDecodeError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        if file.name.lower().endswith(_UNSUPPORTED_SUFFIXES):
            raise ImageDecodeError(_UNSUPPORTED_FORMAT) from None
        raise ImageDecodeError("is not an image" if file.seek(0, 2) else "is empty") from None
    except Exception as error:  # Each decoder has its own exception types.
        raise ImageDecodeError(f"is damaged or truncated ({error})") from None


def _open_image(file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=list(_FORMATS))
    if image.width * image.height > MAX_PIXEL_COUNT:
        raise ImageDecodeError(_TOO_LARGE)
    return image


def _find_tiff_page(file: BinaryIO) -> Any:
    """Return the only full-resolution page of a TIFF, or None if `file` has another format."""
    signature = file.read(4)
    file.seek(0)
    if signature not in _TIFF_SIGNATURES:
        return None
    if file.name.lower().endswith(_UNSUPPORTED_SUFFIXES):  # A camera raw file in a TIFF container.
        raise ImageDecodeError(_UNSUPPORTED_FORMAT)
    from tifffile import TiffFile

    tiff = TiffFile(file)
    pages: list[Any] = [page.aspage() for page in tiff.pages]
    largest = max(pages, key=lambda page: page.imagelength * page.imagewidth)
    if largest.imagelength * largest.imagewidth > MAX_PIXEL_COUNT:
        raise ImageDecodeError(_TOO_LARGE)
    page_count = sum(
        page.imagedepth for page in pages if page is largest or not _is_auxiliary(page, largest)
    )
    # ImageJ writes a large stack with one page header.
    if (page_count := max(page_count, (tiff.imagej_metadata or {}).get("images", 1))) > 1:
        raise ImageDecodeError(f"has {page_count} pages: save each as a separate file")
    return largest


def _is_auxiliary(page: Any, main_page: Any) -> bool:
    """Return whether `page` is a mask, or a thumbnail or pyramid level of `main_page`."""
    scale = page.imagewidth / main_page.imagewidth
    has_same_aspect = math.isclose(page.imagelength, scale * main_page.imagelength, abs_tol=1)
    return page.is_reduced or page.is_mask or (scale < 0.6 and has_same_aspect)


def _read_tiff_samples(page: Any) -> NDArray[Any] | None:
    """Return (height, width[, channels]) values, or None for a page that Pillow reads in full."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    has_alpha = bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(page.extrasamples[-1:]))
    band_count = page.samplesperpixel - has_alpha
    if band_count not in ((4,) if page.photometric == PHOTOMETRIC.SEPARATED else (1, 3)):
        raise ImageDecodeError(
            f"has {page.samplesperpixel} bands, and only 1 or 3 and alpha are read: "
            "save the bands to use as gray or RGB"
        )
    is_gray = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    is_wide = page.dtype not in (np.uint8, np.bool_)
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    if not ((is_gray and band_count == 3) or (is_wide and (is_gray or is_rgb))):
        return None
    if page.dtype.kind == "c":
        raise ImageDecodeError("has complex values: save their magnitude")
    samples = page.asarray(maxworkers=1)
    return np.moveaxis(samples, 0, -1) if page.axes.startswith("S") else samples


def _read_wide_samples(image: Any, file: BinaryIO) -> NDArray[Any] | None:
    """Return the values of a PNG or PPM that has more than 8 bits per channel."""
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)
    if image.format == "PNG" and any(";16" in tile.args for tile in image.tile):
        from imagecodecs import png_decode  # Pillow keeps only the high byte of 16-bit color.

        file.seek(0)
        return png_decode(file.read())
    return None


def _convert_file_samples(
    samples: NDArray[Any], window: IntensityWindow | None, orientation: int
) -> RGBImage:
    decoded = convert_samples(samples, window)
    if window is None and samples.dtype == np.uint16 and samples.ndim == 3:
        # Full-range color keeps its high byte as in Pillow, instead of being rounded.
        decoded.image = convert_samples((samples >> 8).astype(np.uint8)).image
    decoded.image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    ImageOps.exif_transpose(decoded.image, in_place=True)
    return decoded


def _split_alpha(samples: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    if samples.shape[2:] == (2,):
        return samples[..., 0], samples[..., 1]
    if samples.shape[2:] == (4,):
        return samples[..., :3], samples[..., 3]
    return samples, None


def remove_transparency(image: Image.Image) -> RGBImage:
    """Composite `image` on white, or on black if white would hide its content."""
    if not image.has_transparency_data:
        return RGBImage(image if image.mode == "RGB" else image.convert("RGB"))
    image = image.convert("RGBA")
    alpha_counts = image.getchannel("A").histogram()
    pixel_count, on_white = image.width * image.height, _composite_on_background(image, "white")
    is_invisible = alpha_counts[0] == pixel_count
    is_band = (
        max(alpha_counts) < pixel_count
        and sum(alpha_counts[1:MIN_OPAQUE_ALPHA]) > MAX_TRANSLUCENT_FRACTION * pixel_count
    )
    if (is_invisible or is_band) and _measure_contrast(image):
        raise ImageDecodeError(
            "has a last band that is marked as alpha but would hide the image, such as "
            "near-infrared: save the bands to use as gray or RGB"
        )
    if (contrast := BLACK_BACKGROUND_CONTRAST_RATIO * _measure_contrast(on_white)) < 255:
        on_black = _composite_on_background(image, "black")
        if _measure_contrast(on_black) > contrast:
            return RGBImage(on_black, has_black_background=True)
    return RGBImage(on_white)


def _composite_on_background(image: Image.Image, background: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB")


def _measure_contrast(image: Any) -> int:
    """Return the widest value range of the three color channels."""
    return max(high - low for low, high in image.getextrema()[:3])
