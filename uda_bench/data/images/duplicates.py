"""Group images that are copies of each other: identical, or re-encoded with lossy compression.

Two losslessly stored images match only if their pixels are identical. For the others, thumbnails
give candidate pairs in O(n log n) time, and a comparison of the files decides.
"""

import io
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from uda_bench.data.dataset import Indices
from uda_bench.data.images.arrays import ArrayManifest, open_array, read_array_image
from uda_bench.data.images.batch_decoding import Summaries
from uda_bench.data.images.decoding import RGBImage, convert_samples, decode_image
from uda_bench.data.images.pixel_cache import DecodedImages

HASH_ROUND_COUNT, MAX_HASH_DISTANCE = 10, 16  # The distance is in bits, of 64.
# This bounds the file comparisons where many distinct images are similar, as in video frames.
MAX_MISMATCHES_PER_IMAGE = 2
# Images are compared at half their size, within these side lengths.
MIN_COMPARISON_SIDE, MAX_COMPARISON_SIDE = 8, 128
# Of the luma range. The closest distinct digits in MNIST and USPS differ by 0.012 and 0.042.
MAX_RMS_DIFFERENCE, MAX_PEAK_DIFFERENCE = 0.01, 0.04
MAX_CHROMA_DIFFERENCE = 12  # In gray levels, at a quarter of the comparison size.

type Pairs = NDArray[np.int64]  # Shape (2, pair_count).


def group_duplicates(collections: Sequence[DecodedImages]) -> Indices:
    """Return a group index for each image of the concatenated `collections`.

    Re-encoded copies are searched only for the groups that have an image in the last collection.
    """
    summaries = np.concatenate([decoded.summaries for decoded in collections])
    keys = (summaries[name] for name in ("digest", "pixel_digest", "sample_digest"))
    groups = _label_components(len(summaries), np.hstack([*map(_pair_equal_values, keys)]))
    if not summaries["thumbnail_noise"].any():
        return groups

    # One image per group, in digest order so that paths and labels do not affect the result.
    order = summaries["digest"].argsort()
    representatives = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    candidates = groups[representatives[_find_similar_pairs(summaries.take(representatives))]]
    components = _label_components(len(representatives), candidates)
    last_groups = groups[-len(collections[-1].summaries) :]
    candidates = candidates[:, np.isin(components[candidates[0]], components[last_groups])]

    image_indices = representatives[groups[representatives].argsort()]
    matches = _verify_pairs(image_indices[candidates], collections)
    return _label_components(len(representatives), groups[matches])[groups]


def is_reencoded_copy(first: RGBImage, second: RGBImage) -> bool:
    """Return whether two images differ by no more than lossy compression."""
    if _are_close(first.image, second.image):
        return True
    # On small images, compression can exceed the difference between distinct digits. A copy still
    # matches after the original is compressed with the same quantization tables.
    return first.image.size == second.image.size and any(
        _are_close(_recompress_image(original.image, copy.jpeg_tables), copy.image)
        for original, copy in ((first, second), (second, first))
        if copy.jpeg_tables
    )


def _pair_equal_values(values: NDArray[np.uint64]) -> Pairs:
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(values)), first_indices[inverse]])


def _label_components(node_count: int, edges: Pairs) -> Indices:
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _find_similar_pairs(summaries: Summaries) -> Pairs:
    """Return pairs whose thumbnails differ by no more than compression noise, closest first.

    Each round sorts the images by a locality-sensitive hash (SimHash), and tests adjacent ones.
    """
    # All values are small integers, so float32 sums are exact and equal on every machine.
    thumbnails, noise = summaries["thumbnail"].astype(np.float32), summaries["thumbnail_noise"]
    thumbnails -= thumbnails.mean(0, np.float64).round().astype(np.float32)
    generator, rounds = np.random.RandomState(0), []
    for _ in range(HASH_ROUND_COUNT):
        projections = generator.choice(np.float32([-1, 1]), (thumbnails.shape[1], 64))
        hashes = np.packbits(thumbnails @ projections > 0).view("<u8")
        order = hashes.argsort(kind="stable")
        hashes = hashes[order]
        adjacent = np.flatnonzero(np.bitwise_count(hashes[1:] ^ hashes[:-1]) <= MAX_HASH_DISTANCE)
        pairs = np.sort([order[adjacent], order[adjacent + 1]], axis=0)
        differences = thumbnails[pairs[0]] - thumbnails[pairs[1]]
        distances = np.einsum("ij,ij->i", differences, differences)
        is_close = distances < thumbnails.shape[1] * noise[pairs].max(0) ** 2
        rounds.append(np.vstack([distances.astype(np.int64), pairs])[:, is_close])
    return np.unique(np.hstack(rounds), axis=1)[1:]


def _verify_pairs(candidates: Pairs, collections: Sequence[DecodedImages]) -> Pairs:
    starts = np.cumsum([0, *(len(decoded.summaries) for decoded in collections)])

    @lru_cache(maxsize=16)
    def read_image(index: int) -> RGBImage:
        collection_index = bisect_right(starts, index) - 1
        return _read_original(collections[collection_index], index - starts[collection_index])

    merged, mismatch_counts, matches = DisjointSet(np.unique(candidates)), Counter[int](), []
    for first, second in candidates.T.tolist():
        mismatch_count = max(mismatch_counts[first], mismatch_counts[second])
        if mismatch_count >= MAX_MISMATCHES_PER_IMAGE or merged.connected(first, second):
            continue
        if is_reencoded_copy(read_image(first), read_image(second)):
            merged.merge(first, second)
            matches.append((first, second))
        else:
            mismatch_counts.update((first, second))
    return np.array(matches, np.int64).reshape(-1, 2).T


def _read_original(decoded: DecodedImages, index: int) -> RGBImage:
    """Decode an image again, since the stored size can be too small to tell images apart."""
    manifest = decoded.manifest
    if isinstance(manifest, ArrayManifest):
        samples = read_array_image(open_array(manifest.array_path), int(manifest.paths[index]))
        return convert_samples(samples, decoded.window)
    with open(manifest.paths[index], "rb") as file:
        return decode_image(file, 2 * MAX_COMPARISON_SIDE, decoded.window)


def _are_close(first: Image.Image, second: Image.Image) -> bool:
    width, height = (
        min(max(min(sides) // 2, MIN_COMPARISON_SIDE), MAX_COMPARISON_SIDE)
        for sides in zip(first.size, second.size, strict=True)
    )
    images, box = (first, second), Image.Resampling.BOX
    lumas = [np.asarray(image.convert("F").resize((width, height), box)) for image in images]
    difference, luma_range = np.abs(lumas[0] - lumas[1]), np.ptp(lumas[0] + lumas[1]) / 2
    if (
        difference.max() > MAX_PEAK_DIFFERENCE * luma_range
        or np.sqrt(np.mean(difference**2)) > MAX_RMS_DIFFERENCE * luma_range
    ):
        return False
    colors = (image.resize((width // 4, height // 4), box).convert("YCbCr") for image in images)
    chromas = [np.asarray(color, int)[..., 1:] for color in colors]
    return bool(np.abs(chromas[0] - chromas[1]).max() <= MAX_CHROMA_DIFFERENCE)


def _recompress_image(image: Image.Image, tables: Any) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", qtables=tables)
    return Image.open(file)
