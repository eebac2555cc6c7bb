"""Render figure text in any script, with installed fonts as fallbacks for matplotlib's default."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from uda_bench.utils import console

MAX_LISTED_CHARACTERS = 12


def apply_fallback_fonts(figure: Figure) -> set[str]:
    """Give each text the installed fonts that it needs. Return the characters that no font has."""
    missing_characters = set()
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            families = text.get_fontfamily()
            font_path = font_manager.findfont(text.get_fontproperties())
            for character in dict.fromkeys(text.get_text()):
                if character.isprintable() and not _has_glyph(font_path, character):
                    if family := _find_font_family(character):
                        families = [*dict.fromkeys([*families, family])]
                    else:
                        missing_characters.add(character)
            text.set_fontfamily(families)
    return missing_characters


def warn_missing_glyphs(characters: Collection[str]) -> None:
    if characters:
        examples = " ".join(sorted(characters)[:MAX_LISTED_CHARACTERS])
        console.log_warning(
            f"No installed font has glyphs for {len(characters):,} of the characters in the saved "
            f"figures ({examples}), so they appear as boxes. Install a font for that script, "
            "such as a Noto font, and repeat the command."
        )


def _has_glyph(font_path: str, character: str) -> bool:
    return ord(character) in _load_code_points(font_path)


@cache
def _load_code_points(font_path: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(font_path).get_charmap())


@cache
def _find_font_family(character: str) -> str | None:
    fonts = _list_installed_fonts()
    return next((font.name for font in fonts if _has_glyph(font.fname, character)), None)


@cache
def _list_installed_fonts() -> list[font_manager.FontEntry]:
    """Return the system's upright fonts, with regular weights and sans-serif families first."""
    manager, system_paths = font_manager.fontManager, set(font_manager.findSystemFonts())
    # matplotlib's font cache is not updated when a font is installed.
    for path in sorted(system_paths - {font.fname for font in manager.ttflist}):
        with suppress(OSError, RuntimeError):  # A bitmap-only or corrupt font.
            manager.addfont(path)
    fonts = [
        font for font in manager.ttflist if font.fname in system_paths and font.style == "normal"
    ]
    return sorted(fonts, key=lambda font: (font.weight != 400, "Sans" not in font.name, font.name))
