"""Add the accuracies that papers report to a table."""

import tomllib
from pathlib import Path
from typing import Any

from uda_bench.report.model import Cell, Row, Section

type Source = dict[str, Any]

_UNREPORTED = Cell(absence="not reported")
_SELECTION_MARKS = {
    "target-labels": "selected on target labels",
    "label-free": "selected without target labels",
    "last": "last checkpoint",
    "unknown": "selection unknown",
}


def load_published_results() -> dict[str, Source]:
    """Return each source with its `rows`, in which an accuracy is [mean, deviation] or [mean]."""
    photo_sources = {
        name: source | {"rows": _merge_tables(source["tables"])}
        for name, source in _read_sources("published_photos.toml").items()
    }
    return _read_sources("published.toml") | photo_sources


def add_published_rows(section: Section, augment: str) -> None:
    """Insert each method's published rows after it: those for `augment`, else its main rows."""
    sources = load_published_results().values()
    citations: list[str] = []
    rows = []
    for method in dict.fromkeys(row.method for row in section.rows):
        rows += [row for row in section.rows if row.method == method]
        for source in sources:
            for row in _select_rows(source, method, section.pairs, augment):
                if source["citation"] not in citations:
                    citations.append(source["citation"])
                citation_number = citations.index(source["citation"]) + 1
                label = f"{method}, published ({_format_setup(source, row)}) [{citation_number}]"
                cells = {
                    pair: Cell(*row["accuracy"][pair]) if pair in row["accuracy"] else _UNREPORTED
                    for pair in section.pairs
                }
                rows.append(Row(label, method, cells, source["citation"]))
    section.rows = rows
    section.notes += [f"[{number}] {citation}" for number, citation in enumerate(citations, 1)]
    section.notes.append(
        "Published rows come from each paper's own network, budget and data."
        if citations
        else "We hold no published figure for these methods on these pairs."
    )


def _read_sources(file_name: str) -> dict[str, Source]:
    return tomllib.loads(Path(__file__).with_name(file_name).read_text("utf-8"))


def _merge_tables(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one row for each method and backbone, with its pairs from all `tables`."""
    accuracies: dict[tuple[str, str], dict[str, list[float]]] = {}
    for table in tables:
        for method, row in table["rows"].items():
            accuracies.setdefault((method, table["backbone"]), {}).update(
                (pair, [mean]) for pair, mean in zip(table["pairs"], row["accuracy"], strict=True)
            )
    return [
        {"method": method, "backbone": backbone, "accuracy": accuracy, "main": True}
        for (method, backbone), accuracy in accuracies.items()
    ]


def _select_rows(
    source: Source, method: str, pairs: list[str], augment: str
) -> list[dict[str, Any]]:
    rows = [
        row for row in source["rows"] if row["method"] == method and row["accuracy"].keys() & pairs
    ]
    matching_rows = [row for row in rows if row.get("augment") == augment]
    return matching_rows or [row for row in rows if row.get("main")]


def _format_setup(source: Source, row: dict[str, Any]) -> str:
    parts = [row.get(key) for key in ("backbone", "variant", "augment")]
    if "selection" in source:
        parts.append(_SELECTION_MARKS[source["selection"]])
    return ", ".join(filter(None, parts))
