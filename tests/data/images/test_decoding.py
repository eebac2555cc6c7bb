"""An image file is decoded with all its content, or refused by name."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.images import create_image, decode_collections, write_image
from uda_bench import UserError
from uda_bench.data.images.decoding import (
    ImageDecodeError,
    ResizeSpec,
    decode_image,
    read_image_size,
    resize_image,
)

RESIZE = ResizeSpec(8, 8)
RGB = create_image(1, 0, (8, 8))


def decode_file(path, resize=RESIZE, window=None):
    with Path(path).open("rb") as file:
        return resize_image(decode_image(file, 32, window).image, resize).astype(int)


def create_palette_image(**info):
    image = Image.new("P", (9, 5), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    image.info |= info
    return image


@pytest.mark.parametrize(
    ("name", "image", "color"),
    [
        ("gray.png", Image.new("L", (30, 7), 90), (90, 90, 90)),
        ("bits.png", Image.new("1", (3, 3), 1), (255, 255, 255)),
        ("palette.gif", create_palette_image(), (200, 100, 50)),
        ("transparent-palette.png", create_palette_image(transparency=1), (255, 255, 255)),
        ("transparent.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)), (255, 255, 255)),
        ("half-transparent.webp", Image.new("RGBA", (8, 8), (0, 0, 0, 128)), (127, 127, 127)),
        ("half-transparent-gray.png", Image.new("LA", (8, 8), (0, 128)), (127, 127, 127)),
        ("print.JPG", Image.new("CMYK", (40, 50), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", Image.fromarray(np.full((8, 8), 25_700, np.uint16)), (100, 100, 100)),
        ("deep.tiff", Image.fromarray(np.full((8, 8), 25_700, np.uint16)), (100, 100, 100)),
        ("deep.pgm", Image.fromarray(np.full((8, 8), 25_700, np.uint16)), (100, 100, 100)),
        ("float.tif", Image.fromarray(np.full((8, 8), 0.2, np.float32)), (51, 51, 51)),
        ("large.jpeg", Image.new("RGB", (900, 700), (10, 200, 90)), (10, 200, 90)),
    ],
)
def test_every_mode_decodes_to_its_displayed_color(name, image, color):
    result = decode_file(write_image(name, image))
    assert result.shape == (8, 8, 3)
    assert np.abs(result - color).max() <= 2


def test_exif_orientation_is_applied():
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    result = decode_file(write_image("turned.jpg", np.rot90(upright), exif=exif))
    assert (result[:3].min() > 240, result[5:].max() < 15) == (True, True)


def test_a_crop_keeps_the_center():
    wide = np.zeros((10, 30, 3), np.uint8)
    wide[:, 8:22] = 255
    assert decode_file(write_image("wide.png", wide), ResizeSpec(8, 8, cropped=True)).min() == 255
    assert decode_file("wide.png").min() == 0


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_an_excessive_pixel_count_is_refused_from_its_header(side):
    def encode_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = encode_chunk(b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT" + bytes(9)))
    with pytest.raises(UserError, match=r"huge\.png has more than 120,000,000 pixels"):
        decode_collections("huge.png")


@pytest.mark.parametrize(
    ("samples", "keywords", "message"),
    [
        (np.zeros((8, 8, 13), np.uint16), {"planarconfig": "contig"}, "has 13 bands"),
        (np.zeros((5, 8, 8), np.float32), {"planarconfig": "separate"}, "has 5 bands"),
        (np.zeros((8, 8, 2), np.uint8), {"planarconfig": "contig"}, "has 2 bands"),
        (np.zeros((8, 8, 4), np.uint8), {"photometric": "rgb", "extrasamples": [0]}, "has 4 bands"),
        (np.zeros((6, 8, 8), np.uint16), {}, "has 6 pages"),
        (np.zeros((6, 8, 8), np.uint16), {"imagej": True, "truncate": True}, "has 6 pages"),
        (np.full((8, 8), np.nan, np.float32), {}, "has NaN"),
    ],
)
def test_a_tiff_that_is_not_one_gray_or_rgb_image_is_refused(samples, keywords, message):
    tifffile.imwrite("scene.tif", samples, **{"photometric": "minisblack"} | keywords)
    with pytest.raises(UserError, match=rf"scene\.tif {message}"):
        decode_collections("scene.tif")


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_refused(suffix):
    frames = [Image.fromarray(create_image(label, 0)) for label in range(3)]
    path = write_image(f"animation.{suffix}", frames[0], save_all=True, append_images=frames[1:])
    with pytest.raises(ImageDecodeError, match="has 3 frames"):
        decode_file(path)


def test_previews_in_a_phone_jpeg_and_thumbnails_in_a_tiff_are_ignored():
    photo, preview = Image.new("RGB", (40, 30), (200, 90, 20)), Image.new("RGB", (8, 6))
    write_image("last.tif", photo, save_all=True, append_images=[preview])
    write_image("first.tif", preview, save_all=True, append_images=[photo])
    write_image("phone.jpg", photo, format="MPO", save_all=True, append_images=[preview])
    for name in ("phone.jpg", "last.tif", "first.tif"):
        assert np.abs(decode_file(name) - (200, 90, 20)).max() <= 2
        with Path(name).open("rb") as file:
            assert read_image_size(file) == (30, 40)


@pytest.mark.parametrize(
    "band", [np.zeros((8, 8), np.uint8), create_image(0, 1, (8, 8))[..., 2] + 1]
)
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_fourth_band_that_is_marked_as_alpha_is_refused(band, suffix):
    with pytest.raises(ImageDecodeError, match="band that is marked as alpha"):
        decode_file(write_image(f"scene.{suffix}", np.dstack([RGB, band])))


def test_a_render_is_composited_on_white_unless_its_content_is_white():
    alpha = np.zeros((8, 8), np.uint8)
    alpha[1:7, 1:7], alpha[2:6, 2:6] = 128, 255
    render = decode_file(write_image("render.png", np.dstack([RGB, alpha])))
    assert (render[0] == 255).all() and (render[2:6, 2:6] == RGB[2:6, 2:6]).all()
    glyph = decode_file(write_image("glyph.png", np.dstack([np.full_like(RGB, 255), alpha])))
    assert (glyph == alpha[..., None]).all()


WIDE_WRITERS = {
    "rgb.png": lambda path, samples: Path(path).write_bytes(imagecodecs.png_encode(samples)),
    "rgba.png": lambda path, samples: Path(path).write_bytes(
        imagecodecs.png_encode(np.dstack([samples, np.full((8, 8), 65_535, np.uint16)]))
    ),
    "lzw.tif": lambda path, samples: tifffile.imwrite(path, samples, compression="lzw"),
    "big-endian.tif": lambda path, samples: tifffile.imwrite(path, samples, byteorder=">"),
    "float.tif": lambda path, samples: tifffile.imwrite(
        path, np.float32(samples), photometric="rgb"
    ),
    "bands.tif": lambda path, samples: tifffile.imwrite(
        path,
        np.int16(samples.transpose(2, 0, 1)),
        photometric="minisblack",
        planarconfig="separate",
    ),
}


@pytest.mark.parametrize("name", WIDE_WRITERS)
def test_color_with_more_than_8_bits_keeps_its_low_byte(name):
    WIDE_WRITERS[name](name, RGB.astype(np.uint16) + 300)
    assert (decode_file(name, window=(300, 555)) == RGB).all()


@pytest.mark.parametrize("name", ["rgb.png", "lzw.tif"])
def test_full_range_48_bit_color_decodes_as_in_pillow(name):
    WIDE_WRITERS[name](name, np.random.default_rng(0).integers(65_536, size=(8, 8, 3), dtype="u2"))
    with Image.open(name) as image:
        assert (decode_file(name) == np.asarray(image)).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_orientation_is_applied_to_16_bit_images(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = write_image(f"turned.{suffix}", np.rot90(RGB[..., 0]).astype(np.uint16) * 257, exif=exif)
    assert (decode_file(path) == RGB[..., :1]).all()
