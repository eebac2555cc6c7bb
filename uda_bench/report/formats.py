"""Format rendered tables as text, Markdown, LaTeX, HTML, CSV or JSON, escaping users' text."""

import html
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from uda_bench.report.model import Bold, RenderedTable
from uda_bench.utils import spreadsheet
from uda_bench.utils.errors import create_unknown_name_error

type Tables = Sequence[RenderedTable]

_LATEX_ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # After \\ they would be its arguments.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "↓": r"$\downarrow$",
    }
)
# The non-ASCII letters that pdflatex typesets without a package.
_LATEX_LETTERS = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿŁłŒœŠšŽžČč"
_MAX_UNSCALED_LATEX_WIDTH = 70  # In characters.
_MARKDOWN_ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "\\`*_[]|~$#"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)


def format_text(tables: Tables) -> str:
    def format_table(table: RenderedTable) -> str:
        grids = _format_grids(table, collapse_whitespace, "* {}", "simple")
        return "\n\n".join(
            [
                collapse_whitespace(table.title),
                *grids,
                "\n".join(map(collapse_whitespace, table.notes)),
            ]
        )

    return "\n\n".join(map(format_table, tables)) + "\n"


def format_markdown(tables: Tables) -> str:
    def escape_text(text: str) -> str:
        return collapse_whitespace(text).translate(_MARKDOWN_ESCAPES)

    def format_table(table: RenderedTable) -> str:
        notes = "\n".join(f"- {escape_text(note)}" for note in table.notes)
        grids = _format_grids(table, escape_text, "**{}**", "pipe")
        return "\n\n".join([f"**{escape_text(table.title)}**", *grids, notes])

    return "\n\n".join(map(format_table, tables)) + "\n"


def format_latex(tables: Tables) -> str:
    def escape_text(text: str) -> str:
        text = unicodedata.normalize("NFC", collapse_whitespace(text)).translate(_LATEX_ESCAPES)
        return re.sub(f"[^ -~{_LATEX_LETTERS}]", lambda match: f"(U+{ord(match[0]):04X})", text)

    def scale_to_line_width(tabular: str, grid: list[list[str]]) -> str:
        width = sum(max(map(len, column)) + 2 for column in zip(*grid, strict=True))
        if width <= _MAX_UNSCALED_LATEX_WIDTH:
            return tabular + r"\par\medskip"
        # Without graphicx, define a \resizebox that uses a small font instead.
        resize_command = (
            r"\ifdefined\resizebox\else\def\resizebox#1#2#3{\tiny#3}\fi\resizebox{\linewidth}{!}"
        )
        return f"{resize_command}{{%\n{tabular}}}" + r"\par\medskip"

    def format_table(table: RenderedTable) -> str:
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape_text(table.title)}}}",
            *map(
                scale_to_line_width,
                _format_grids(table, escape_text, r"\textbf{{{}}}", "latex_raw"),
                table.grids,
                strict=True,
            ),
            r"\raggedright\footnotesize",
            *(rf"{escape_text(note)}\par" for note in table.notes),
            r"\end{table}",
        ]
        return "\n".join(lines)

    # \clearpage flushes pending floats, whose number LaTeX limits.
    separators = ("\n" + "\\clearpage\n" * (index % 12 == 11) for index in range(len(tables)))
    return "\n".join(
        format_table(table) + separator for table, separator in zip(tables, separators, strict=True)
    )


def format_html(tables: Tables) -> str:
    """Return an HTML fragment, not a complete document."""

    def escape_text(text: str) -> str:
        return html.escape(collapse_whitespace(text)).encode("ascii", "xmlcharrefreplace").decode()

    def format_table(table: RenderedTable) -> str:
        grids = _format_grids(table, escape_text, "<strong>{}</strong>", "unsafehtml")
        notes = [f"<li>{escape_text(note)}</li>" for note in table.notes]
        return "\n".join([f"<h3>{escape_text(table.title)}</h3>", *grids, "<ul>", *notes, "</ul>"])

    return "\n".join(map(format_table, tables)) + "\n"


def format_csv(tables: Tables) -> str:
    entries = [entry for table in tables for entry in table.entries]
    return spreadsheet.format_csv([*entries[:1], *(entry.values() for entry in entries)])


def format_json(tables: Tables) -> str:
    return json.dumps([entry for table in tables for entry in table.entries], indent=2) + "\n"


def get_formatter(name: str) -> Callable[[Tables], str]:
    formatters = {
        "text": format_text,
        "markdown": format_markdown,
        "latex": format_latex,
        "csv": format_csv,
        "json": format_json,
        "html": format_html,
    }
    if name not in formatters:
        raise create_unknown_name_error("format", name, formatters)
    return formatters[name]


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace or control characters with one space."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def _format_grids(
    table: RenderedTable, escape_text: Callable[[str], str], bold_template: str, table_format: str
) -> Iterator[str]:
    def format_cell(text: str) -> str:
        return (
            bold_template.format(escape_text(text)) if isinstance(text, Bold) else escape_text(text)
        )

    for grid in table.grids:
        header, *body = [list(map(format_cell, line)) for line in grid]
        alignment = ["left", *["right"] * (len(header) - 1)]
        yield tabulate(body, header, table_format, disable_numparse=True, colalign=alignment)
