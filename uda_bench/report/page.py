"""Write the report as one HTML page that embeds its figures and makes no network request."""

import base64
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from jinja2 import Environment
from matplotlib.figure import Figure

from uda_bench.report.figure_style import RC_PARAMS, CaptionedFigure
from uda_bench.report.figures import PAIR_FIGURES, draw_pair_figures, draw_regrets
from uda_bench.report.formats import format_html
from uda_bench.report.layout import group_regrets, render_regrets, render_section
from uda_bench.report.model import Section
from uda_bench.selection.regret import Regret
from uda_bench.utils import console
from uda_bench.utils.constants import __version__
from uda_bench.utils.errors import create_unknown_name_error
from uda_bench.utils.fonts import apply_fallback_fonts, warn_missing_glyphs
from uda_bench.utils.outputs import validate_output_path, write_output

FIGURE_FORMATS = "pdf", "svg", "png"
# A pair's figures take a few seconds. Tables have no limit.
MAX_DRAWN_PAIR_COUNT = 24
# Omitting the date makes the files reproducible.
_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class _EmbeddedFigure(NamedTuple):
    caption: str
    data_url: str
    is_wide: bool


class _FigureWriter:
    """Embeds figures for the page, and also saves them in `directory` unless it is None."""

    def __init__(self, directory: Path | None, file_format: str, names: Sequence[str]) -> None:
        if file_format not in FIGURE_FORMATS:
            raise create_unknown_name_error("figure format", file_format, FIGURE_FORMATS)
        self.missing_characters: set[str] = set()
        self._file_format, suffix = file_format, f".{file_format}"
        self._paths = {
            name: directory / (re.sub(r"[^\w+-]", "_", name) + suffix)
            for name in names
            if directory
        }
        for path in self._paths.values():
            validate_output_path(path, [suffix])

    def write_figure(self, name: str, captioned_figure: CaptionedFigure) -> _EmbeddedFigure:
        caption, figure = captioned_figure
        if path := self._paths.get(name):
            self.missing_characters |= apply_fallback_fonts(figure)
            write_output(path, _encode_figure(figure, self._file_format))
        # The page's SVG keeps text as text, so the browser renders it with its own fonts.
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            svg = base64.b64encode(_encode_figure(figure, "svg")).decode()
        width, height = figure.get_size_inches()
        return _EmbeddedFigure(caption, f"data:image/svg+xml;base64,{svg}", width > 2 * height)


def write_page(
    path: Path,
    sections: Sequence[Section],
    regrets: Sequence[Regret],
    figure_directory: Path | None,
    figure_format: str,
) -> None:
    """Write the page to `path`, and each figure to `figure_directory` unless it is None."""
    validate_output_path(path, (".html", ".htm"))
    panels = [(index, pair) for index, section in enumerate(sections) for pair in section.pairs]
    prefixes = {
        (index, pair): f"{index + 1}-{pair}-" for index, pair in panels[:MAX_DRAWN_PAIR_COUNT]
    }
    regret_groups = {
        f"rules-{number}-{group[0].run.pair}-{group[0].among}": (title, group)
        for number, (title, group) in enumerate(group_regrets(regrets).items(), 1)
        if number <= MAX_DRAWN_PAIR_COUNT
    }
    names = [prefix + name for prefix in prefixes.values() for name in PAIR_FIGURES]
    writer = _FigureWriter(figure_directory, figure_format, [*names, *regret_groups])

    section_figures: list[dict[str, list[_EmbeddedFigure]]] = [{} for _ in sections]
    with (
        matplotlib.rc_context(RC_PARAMS),
        warnings.catch_warnings(action="ignore"),  # `warn_missing_glyphs` summarizes them.
        console.track_progress("Drawing figures", len(prefixes)) as advance_progress,
    ):
        for (index, pair), prefix in prefixes.items():
            section_figures[index][pair] = [
                writer.write_figure(prefix + name, figure)
                for name, figure in draw_pair_figures(sections[index], pair)
            ]
            advance_progress(1)
        regret_figures = [
            writer.write_figure(name, draw_regrets(title, group))
            for name, (title, group) in regret_groups.items()
        ]
    warn_missing_glyphs(writer.missing_characters)

    template = Path(__file__).with_name("page.html.jinja").read_text("utf-8")
    cells = [cell for section in sections for row in section.rows for cell in row.cells.values()]
    page = (
        Environment(autoescape=True, trim_blocks=True)
        .from_string(template)
        .render(
            version=__version__,
            sections=[
                (section.title, format_html([render_section(section)]), figures)
                for section, figures in zip(sections, section_figures, strict=True)
            ],
            run_count=sum(len(cell.selections) for cell in cells),
            omitted_pair_count=len(panels) - len(prefixes),
            regret_figures=regret_figures,
            regret_tables=format_html(render_regrets(regrets)),
        )
    )
    write_output(path, page.encode())


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=150, metadata=_METADATA.get(file_format))
    return buffer.getvalue()
