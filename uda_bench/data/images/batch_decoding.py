"""Decode the images of a manifest into one .npy file, in parallel processes."""

import hashlib
import math
import os
import signal
from collections.abc import Buffer, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda_bench.data.cache import write_npy_header
from uda_bench.data.dataset import Images
from uda_bench.data.images.arrays import ArrayManifest, open_array, read_array_image
from uda_bench.data.images.decoding import (
    ImageDecodeError,
    ResizeSpec,
    RGBImage,
    convert_samples,
    decode_image,
    resize_image,
)
from uda_bench.data.images.intensity import IntensityWindow, measure_range, quantize_samples
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import open_atomic_writer

CHUNK_IMAGE_COUNT, MAX_CHUNK_BYTES = 128, 16 << 20
# For fewer images, starting the processes takes more time than they save.
MIN_PARALLEL_IMAGE_COUNT = 800
MAX_WORKER_COUNT = 16
THUMBNAIL_SIDE = 8

# What decoding measures for each image.
SUMMARY_DTYPE = np.dtype(
    [
        ("digest", "<u8"),  # Of the file's bytes. It determines row order and the held-out split.
        ("pixel_digest", "<u8"),  # Of the stored pixels.
        ("sample_digest", "<u8"),  # Of the original values, for an image that is not uint8.
        ("intensity_range", "<f8", 3),  # An IntensityRange, or zeros for a uint8 image.
        ("is_grayscale", "?"),
        ("thumbnail", "u1", THUMBNAIL_SIDE**2),  # Luma.
        # The RMS error that lossy compression can cause in the thumbnail, or 0 if lossless.
        ("thumbnail_noise", "<f4"),
    ]
)
type Summaries = NDArray[np.void]


class _ImageSummary(NamedTuple):
    """The fields of SUMMARY_DTYPE that are not computed for a whole chunk at once."""

    digest: int
    pixel_digest: int
    sample_digest: int
    intensity_range: tuple[float, float, float]
    thumbnail_noise: float


class _Chunk(NamedTuple):
    paths: Sequence[str]  # Row indices, if the images are in `array_path`.
    array_path: Path | None
    working_directory: Path
    resize: ResizeSpec
    window: IntensityWindow | None
    output_path: Path
    output_offset: int


# The summaries of a chunk, and the error message for each index that failed.
type _ChunkResult = tuple[Summaries, dict[int, str]]


def decode_manifest(
    manifest: ImageManifest, resize: ResizeSpec, window: IntensityWindow | None, output_path: Path
) -> Summaries:
    """Write all pixels to `output_path`, or raise one `ImageDecodeError` for all bad images."""
    image_count, image_bytes = len(manifest.paths), resize.height * resize.width * 3
    summaries, errors = np.empty(image_count, SUMMARY_DTYPE), dict[int, str]()
    chunk_size = max(min(CHUNK_IMAGE_COUNT, MAX_CHUNK_BYTES // image_bytes), 1)
    starts = range(0, image_count, chunk_size)
    with (
        open_atomic_writer(output_path) as file,
        console.track_progress("Decoding images", image_count) as advance,
    ):
        write_npy_header(file, (image_count, resize.height, resize.width, 3))
        file.flush()
        array_path = manifest.array_path.absolute() if isinstance(manifest, ArrayManifest) else None
        arguments = array_path, Path.cwd(), resize, window, Path(file.name).absolute()
        chunks = [
            _Chunk(
                manifest.paths[start : start + chunk_size],
                *arguments,
                file.tell() + start * image_bytes,
            )
            for start in starts
        ]
        with closing(_decode_chunks(chunks, image_count)) as results:
            for start, (chunk_summaries, chunk_errors) in zip(starts, results, strict=True):
                summaries[start : start + chunk_size] = chunk_summaries
                errors |= {start + index: error for index, error in chunk_errors.items()}
                advance(len(chunk_summaries))
        if errors:
            prefix = f"{manifest.origin}: image " if manifest.is_array else ""
            paths = manifest.display_paths
            raise ImageDecodeError(*(f"{prefix}{paths[i]} {error}." for i, error in errors.items()))
    return summaries


def _decode_chunks(chunks: Sequence[_Chunk], image_count: int) -> Generator[_ChunkResult]:
    if image_count < MIN_PARALLEL_IMAGE_COUNT:
        yield from map(_decode_chunk, chunks)
        return
    from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

    # Processes instead of threads, since Python code takes most of a small image's time.
    pool = ProcessPoolExecutor(
        min(cpu_count(), MAX_WORKER_COUNT, 2 * image_count // MIN_PARALLEL_IMAGE_COUNT),
        timeout=10,
        initializer=_ignore_interrupts,
        env={"OMP_NUM_THREADS": "1"},
    )
    try:
        # pool.map would cancel the pending futures on exit, which makes shutdown raise in a thread.
        for future in [pool.submit(_decode_chunk, chunk) for chunk in chunks]:
            yield future.result()
    except BrokenProcessPool:
        raise UserError(
            "A decoding process was killed, probably for lack of memory. Run the command again."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _ignore_interrupts() -> None:
    """Leave Ctrl-C to the parent process, which kills the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _decode_chunk(chunk: _Chunk) -> _ChunkResult:
    """Decode `chunk` and write it at its offset in the output file."""
    summaries, errors = np.zeros(len(chunk.paths), SUMMARY_DTYPE), {}
    images = np.zeros((len(chunk.paths), *chunk.resize[:2], 3), np.uint8)
    array = open_array(chunk.array_path) if chunk.array_path else None
    directory, records = str(chunk.working_directory), []
    for index, path in enumerate(chunk.paths):
        try:
            if array is None:
                decoded, digest = _read_file(os.path.join(directory, path), chunk)
            else:
                decoded, digest = _read_row(read_array_image(array, int(path)), chunk.window)
        except ImageDecodeError as error:
            errors[index] = str(error)
            continue
        images[index] = resize_image(decoded.image, chunk.resize)
        records.append(_summarize_image(decoded, digest, images[index]))
    if errors:
        return summaries, errors
    with chunk.output_path.open("r+b") as output:
        output.seek(chunk.output_offset)
        output.write(images.data)
    for name, values in zip(_ImageSummary._fields, zip(*records, strict=True), strict=True):
        summaries[name] = values
    red, green, blue = np.moveaxis(images, 3, 0)
    summaries["is_grayscale"] = ((red == green) & (green == blue)).all((1, 2))
    summaries["thumbnail"] = _create_thumbnails(images)
    return summaries, errors


def _read_file(path: str, chunk: _Chunk) -> tuple[RGBImage, int]:
    try:
        with open(path, "rb") as file:
            decoded = decode_image(file, 4 * max(chunk.resize[:2]), chunk.window)
            file.seek(0)
            return decoded, _compute_digest(file.read())
    except OSError as error:
        raise ImageDecodeError(f"cannot be opened: {error.strerror}") from None


def _read_row(samples: NDArray[Any], window: IntensityWindow | None) -> tuple[RGBImage, int]:
    decoded = convert_samples(samples, window)
    if window is None and samples.dtype != np.uint8:
        samples = quantize_samples(samples, None)  # The digest is that of the 8-bit copy.
    return decoded, _compute_digest(samples.tobytes())


def _summarize_image(decoded: RGBImage, digest: int, pixels: Images) -> _ImageSummary:
    pixel_digest, samples = _compute_digest(pixels.data), decoded.samples
    step, cell_side = decoded.quantization_step, max(min(decoded.image.size) / THUMBNAIL_SIDE, 1)
    return _ImageSummary(
        digest=digest ^ decoded.has_black_background,  # Another background is other data.
        pixel_digest=pixel_digest,
        sample_digest=pixel_digest if samples is None else _compute_digest(samples.tobytes()),
        intensity_range=(0, 0, 0) if samples is None else measure_range(samples),
        # Fitted to re-encoded digits, whose clipped ringing is the worst case.
        thumbnail_noise=step and 1 + 0.2 * step / math.sqrt(cell_side),
    )


def _create_thumbnails(images: Images) -> Images:
    """Return the flattened luma thumbnail of each image, resizing them as one tall image."""
    column = Image.fromarray(images.reshape(-1, *images.shape[2:])).convert("L")
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE * len(images)
    return np.asarray(column.resize(size, Image.Resampling.BOX)).reshape(len(images), -1)


def _compute_digest(content: Buffer) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
