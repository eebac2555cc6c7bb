"""Commit the records of the reference sweeps, and write their tables into the manual.

Run each sweep with `--results results/runs/NAME`, or `make benchmark`, then
`python -m results.publish`.
"""

import re
import shutil
from pathlib import Path

from results import tables, timings
from results.tables import REFERENCE_DIRECTORY
from uda_bench.report import table, write_report
from uda_bench.runs.grouping import group_by
from uda_bench.runs.record import Record
from uda_bench.runs.storage import load_records, save_json_lines
from uda_bench.runs.versions import select_latest_versions

CHECKOUT = Path(__file__).parents[1]
RUNS_DIRECTORY = CHECKOUT / "results/runs"
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
TABLES = tables.TABLES | timings.TABLES
TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.S)


def merge_records(sweep: str) -> None:
    """Add a sweep's finished runs to its JSON Lines file, replacing those that they supersede."""
    path = REFERENCE_DIRECTORY / f"{sweep}.jsonl"
    committed = load_records(path) if path.exists() else []
    finished = [run for run in load_records(RUNS_DIRECTORY / sweep) if run.status == "finished"]
    latest = select_latest_versions(sorted([*committed, *finished], key=lambda run: run.requested))
    records = {(run.label, run.pair, run.protocol, run.seed, run.trial): run for run in latest}
    for pair, runs in group_by(records.values(), lambda run: run.pair).items():
        conditions = {
            (run.source.fingerprint, run.target.fingerprint, run.precision) for run in runs
        }
        if len(conditions) > 1:
            raise SystemExit(
                f"{sweep} would mix precisions or copies of the data on {pair}. "
                "Give the records' --precision, or repeat all of the pair's runs."
            )
    portable = map(_remove_local_paths, records.values())
    save_json_lines(path, sorted(portable, key=lambda run: Path(run.run_dir).parts))


def _remove_local_paths(record: Record) -> Record:
    record.run_dir = Path(*Path(record.run_dir).parts[-3:]).as_posix()
    if paths := record.own:
        names = {role: Path(path).name for role, path in paths if path}
        record.own = paths.model_copy(update=names)
    return record


def generate_pages() -> dict[Path, str]:
    """Return the expected text of each file that has generated tables."""

    def fill_table(match: re.Match[str]) -> str:
        return f"{match[1]}{TABLES[match[2]]()}\n{match[3]}"

    return {page: TABLE.sub(fill_table, page.read_text("utf-8")) for page in PAGES} | {
        path.with_suffix(".md"): table(path, format="markdown", sort="accuracy")
        for path in REFERENCE_DIRECTORY.glob("*.jsonl")
    }


def draw_time_figure() -> None:
    figures = RUNS_DIRECTORY / ".figures"
    runs = REFERENCE_DIRECTORY / "quick-signs.jsonl"
    write_report(figures / "report.html", runs, figures=figures, figure_format="svg")
    [figure] = figures.glob("*time.svg")
    shutil.copyfile(figure, CHECKOUT / "docs/accuracy-against-time.svg")


def main() -> None:
    for record in (timings.CPU_TIMINGS_PATH, timings.GPU_TIMINGS_PATH):
        if (report := RUNS_DIRECTORY / record.name).exists():
            timings.save_timings(report, record)
    for file in sorted(REFERENCE_DIRECTORY.glob("*.toml")):
        if (RUNS_DIRECTORY / file.stem).is_dir():
            merge_records(file.stem)
    for path, text in generate_pages().items():
        path.write_text(text, "utf-8")
    draw_time_figure()


if __name__ == "__main__":
    main()
