"""Two digit datasets that are built from dependencies, and need no download."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uda_bench.data.dataset import Images, Split, Splits

IMAGE_SIZE = 16

# The fonts of matplotlib that have ordinary digit glyphs.
FONTS = [
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
    *("cmb10", "cmr10", "cmss10", "cmtt10"),
]
RENDERINGS_PER_GLYPH = 15
OPTDIGITS_TRAIN_IMAGE_COUNT = 1_200


def render_fonts() -> Splits:
    """Render each digit in each font, with a random stroke width, rotation and aspect ratio."""
    from matplotlib import get_data_path

    generator = np.random.RandomState(0)
    images, labels = [], []
    for name in FONTS:
        font_path = Path(get_data_path(), "fonts", "ttf", f"{name}.ttf")
        font = ImageFont.truetype(font_path, 48, layout_engine=ImageFont.Layout.BASIC)
        for digit in range(10):
            images += [_render_digit(digit, font, generator) for _ in range(RENDERINGS_PER_GLYPH)]
            labels += [digit] * RENDERINGS_PER_GLYPH
    return {"train": Split(np.array(images), labels)}


def read_optdigits() -> Splits:
    """Read Alpaydin and Kaynak's 8x8 digits. The split is in row order, which is by writer."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images * 255 / 16).astype(np.uint8)
    train_count = OPTDIGITS_TRAIN_IMAGE_COUNT
    return {
        "train": Split(images[:train_count], digits.target[:train_count]),
        "test": Split(images[train_count:], digits.target[train_count:]),
    }


def _render_digit(
    digit: int, font: ImageFont.FreeTypeFont, generator: np.random.RandomState
) -> Images:
    canvas = Image.new("L", (96, 96))
    stroke_width = int(generator.randint(3))
    ImageDraw.Draw(canvas).text((48, 48), str(digit), 255, font, "mm", stroke_width=stroke_width)
    canvas = canvas.rotate(generator.uniform(-12, 12), Image.Resampling.BILINEAR)
    glyph = canvas.crop(canvas.getbbox())
    width = min(
        round(IMAGE_SIZE * glyph.width / glyph.height * generator.uniform(0.8, 1.1)), IMAGE_SIZE
    )
    image = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE))
    image.paste(
        glyph.resize((width, IMAGE_SIZE), Image.Resampling.BOX), ((IMAGE_SIZE - width) // 2, 0)
    )
    return np.asarray(image)
