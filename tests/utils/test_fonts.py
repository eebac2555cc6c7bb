import io
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from uda_bench.utils import fonts


def write_font(path, family, character):
    """Write a TrueType font whose only glyph is a triangle for `character`."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()}
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([*glyphs])
    builder.setupCharacterMap({ord(character): "triangle"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (800, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": "Regular", "psName": family})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


@pytest.fixture(autouse=True)
def installed_fonts(tmp_path, monkeypatch):
    """Replace the system's fonts with two that matplotlib has not cached, and a corrupt one."""
    write_font("han.ttf", "TestHan", "猫")
    write_font("hangul.ttf", "TestHangul", "개")
    (tmp_path / "corrupt.ttf").write_text("not a font")
    paths = [str(path) for path in tmp_path.glob("*.ttf")]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    for name in ("_list_installed_fonts", "_find_font_family"):  # Bypass their caches.
        monkeypatch.setattr(fonts, name, getattr(fonts, name).__wrapped__)


def create_figure(*tick_labels):
    figure = Figure((2, 2))
    figure.subplots().set_xticks(range(len(tick_labels)), tick_labels)
    return figure


@pytest.mark.parametrize("file_format", ["png", "pdf", "svg"])
def test_installed_fonts_supply_missing_glyphs(file_format):
    figure = create_figure("cat 猫 개", "é", "개")
    assert fonts.apply_fallback_fonts(figure) == set()
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each missing glyph.
        figure.savefig(io.BytesIO(), format=file_format)


def test_characters_without_a_font_give_one_warning(capsys):
    fonts.warn_missing_glyphs(fonts.apply_fallback_fonts(create_figure("猫犬", "犬 ก")))
    [warning] = capsys.readouterr().err.splitlines()
    assert "(ก 犬)" in warning
