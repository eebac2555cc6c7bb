"""The manual's tables of accuracy, each made from the committed records."""

import statistics
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from scipy.stats import rankdata

from results.markdown import format_markdown_table
from uda_bench.config.rules import ENSV
from uda_bench.report.model import BASELINE_METHOD, UPPER_BOUND_METHOD
from uda_bench.report.published import load_published_results
from uda_bench.report.statistics import compute_sample_deviation
from uda_bench.runs.grouping import group_by
from uda_bench.runs.record import Record
from uda_bench.runs.storage import load_records
from uda_bench.selection.regret import compute_regrets

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
OUR_METHOD = "consensus-teacher"
QUICK = "quick-digits", "quick-signs", "quick-others"
STANDARD = "standard", "standard-others"
ORDER = BASELINE_METHOD, "se", "dwt", "dwt-mec", "dwt-mec-mt", OUR_METHOD, UPPER_BOUND_METHOD
SELECTION_PAIRS = "fonts-optdigits", "usps-mnist"
ABLATIONS = {
    OUR_METHOD: "None",
    f"{OUR_METHOD} (rampup=0.0)": "No ramp-up",
    "without-weak-source": "No weak view of the source",
    f"{OUR_METHOD} (views=1)": "One strong view of the target",
    f"{OUR_METHOD} (vote=0.0)": "No consensus: the teacher labels alone",
    f"{OUR_METHOD} (decay=0.0)": "No averaging: the teacher is the student",
    f"{OUR_METHOD} (threshold=0.0)": "No threshold",
    f"{OUR_METHOD} (alignment=0.0)": "No alignment of labels",
    f"{OUR_METHOD} (doubt=0.0)": "Alignment never fades",
    f"{OUR_METHOD} (floor=0.0)": "Alignment has no bound",
    "with-whitening": "Whitening in place of batch norm",
    BASELINE_METHOD: f"`{BASELINE_METHOD}`, to compare",
}
DWT_ON_USPS_MNIST = 98.79  # Second-hand, so published.toml leaves it out.
HEADLINE_PAIRS = (
    *("usps-mnist", "mnist-usps", "synsigns-gtsrb"),
    *("svhn-mnist", "mnist-svhn", "cifar-stl", "stl-cifar"),
)

type Runs = Sequence[Record]
type Measure = Callable[[Record], float | None]


@cache
def load_reference_records(*sweeps: str) -> list[Record]:
    paths = (REFERENCE_DIRECTORY / f"{sweep}.jsonl" for sweep in sweeps)
    return [record for path in paths for record in load_records(path)]


def get_test_accuracy(run: Record) -> float | None:
    return run.accuracy


def get_train_accuracy(run: Record) -> float | None:
    return run.checkpoints[-1].target_train_accuracy


def filter_runs(runs: Runs, label: str, pair: str) -> list[Record]:
    return [run for run in runs if (run.label, run.pair) == (label, pair)]


def collect_values(runs: Runs, measure: Measure = get_test_accuracy) -> list[float]:
    return [value for value in map(measure, runs) if value is not None]


def format_mean_and_deviation(
    runs: Runs, measure: Measure = get_test_accuracy, digits: int = 2
) -> str:
    if not (scores := collect_values(runs, measure)):
        return ""
    mean, deviation = statistics.fmean(scores), compute_sample_deviation(scores)
    return f"{mean:.{digits}f}" + ("" if deviation is None else f" ± {deviation:.{digits}f}")


def format_mean(runs: Runs) -> str:
    return format_mean_and_deviation(runs).partition(" ")[0] or "not run"


def format_seconds(runs: Runs, hardware: str) -> str:
    """Format the median training time of the runs on `hardware`, or "" if there are none."""
    times = [run.train_seconds for run in runs if run.environment["hardware"] == hardware]
    return f"{statistics.median(times):,.0f}" if times else ""


def format_minutes(runs: Runs) -> str:
    """Format the first CPU run's training time, with its threads, instruction set and precision."""
    for run in runs:
        if (environment := run.environment)["device"] == "cpu":
            instruction_set, threads = environment["hardware"].split()[-1], environment["threads"]
            return f"{run.train_seconds / 60:.0f} ({threads} x {instruction_set}, {run.precision})"
    return "on a GPU"


def format_pass_count(run: Record) -> str:
    """Format the number of forward passes through a backbone per step."""
    return f"{run.images_forward / run.settings.steps / run.settings.batch_size:.1f}"


def format_pair_name(runs: Runs, pair: str) -> str:
    """Add a dagger if the data is not the official copy."""
    return f"`{pair}`" + " †" * any(run.caveats for run in runs if run.pair == pair)


def get_best_published_accuracy(pair: str) -> float:
    rows = (row for row in load_published_results()["french2018"]["rows"] if row["method"] == "se")
    return max(row["accuracy"][pair][0] for row in rows if pair in row["accuracy"])


def build_headline_table() -> str:
    quick, standard_runs, rivals = (
        load_reference_records(*QUICK),
        load_reference_records(*STANDARD),
        (BASELINE_METHOD, "se", "dwt-mec"),
    )
    rows = [
        [
            format_pair_name(quick + standard_runs, pair),
            *(format_mean(filter_runs(quick, method, pair)) for method in (*rivals, OUR_METHOD)),
            format_mean(filter_runs(standard_runs, OUR_METHOD, pair)),
            f"{get_best_published_accuracy(pair):.2f}",
        ]
        for pair in HEADLINE_PAIRS
    ]
    names = (f"`{method}`" for method in rivals)
    return format_markdown_table(
        ["Pair", *names, "Ours", "Ours, `standard`", "French et al., best"], rows
    )


def compute_mean_ranks() -> dict[str, float]:
    """Rank the methods, except the upper bound, on the two pairs that all have run on."""
    runs = load_reference_records("quick-digits")
    rivals = sorted({run.label for run in runs} - {UPPER_BOUND_METHOD})
    ranks = [
        rankdata(
            [
                -round(statistics.fmean(collect_values(filter_runs(runs, name, pair))), 6)
                for name in rivals
            ]
        )
        for pair in group_by(runs, lambda run: run.pair)
    ]
    return dict(zip(rivals, map(statistics.fmean, zip(*ranks, strict=True)), strict=True))


def build_method_table() -> str:
    runs, ranks, pairs = (
        load_reference_records("quick-digits"),
        compute_mean_ranks(),
        ("usps-mnist", "mnist-usps"),
    )
    hardware = statistics.mode(run.environment["hardware"] for run in runs)
    rows = [
        [
            f"`{method}`",
            *(format_mean_and_deviation(filter_runs(runs, method, pair)) for pair in pairs),
            f"{ranks[method]:.1f}" if method in ranks else "",
            format_pass_count(filter_runs(runs, method, pairs[0])[0]),
            format_seconds(filter_runs(runs, method, pairs[0]), hardware),
        ]
        for method in [*sorted(ranks, key=ranks.__getitem__), UPPER_BOUND_METHOD]
    ]
    header = ["Method", *(f"`{pair}`" for pair in pairs), "Mean rank", "Passes", "Seconds"]
    return format_markdown_table(header, rows)


def build_other_pairs_table() -> str:
    """Cells with several seeds show the seed count."""

    def format_cell(cell_runs: Runs) -> str:
        return (format_mean_and_deviation(cell_runs) or "not run") + f" ({len(cell_runs)})" * (
            len(cell_runs) > 1
        )

    runs = load_reference_records("quick-signs", "quick-others")
    methods = sorted({run.label for run in runs}, key=ORDER.index)
    rows = [
        [
            format_pair_name(runs, pair),
            *(format_cell(filter_runs(runs, method, pair)) for method in methods),
        ]
        for pair in group_by(runs, lambda run: run.pair)
    ]
    return format_markdown_table(["Pair", *(f"`{method}`" for method in methods)], rows)


def build_standard_table() -> str:
    runs = load_reference_records(*STANDARD)
    cells = group_by(runs, lambda run: (run.pair, run.label))
    rows = [
        [
            format_pair_name(runs, pair),
            f"`{method}`",
            format_mean_and_deviation(cell_runs),
            f"{len(cell_runs)}",
            format_minutes(cell_runs),
            f"{get_best_published_accuracy(pair):.2f}",
        ]
        for (pair, method), cell_runs in sorted(
            cells.items(), key=lambda item: HEADLINE_PAIRS.index(item[0][0])
        )
    ]
    return format_markdown_table(
        ["Pair", "Method", "Accuracy", "Seeds", "Minutes", "French et al., best"], rows
    )


def build_papers_table() -> str:
    published = {"se": get_best_published_accuracy("usps-mnist"), "dwt": DWT_ON_USPS_MNIST}
    rows = [
        [
            f"`{run.method}` under `{run.protocol}`",
            f"{published[run.method]:.2f}",
            f"{run.accuracy:.2f} ({(run.accuracy or 0) - published[run.method]:+.2f})",
            f"{run.selected_step:,} of {run.settings.steps:,}",
            f"{run.checkpoints[-1].accuracy:.2f}",
        ]
        for run in sorted(load_reference_records("papers"), key=lambda run: run.protocol)
    ]
    return format_markdown_table(["Run", "Published", "Here", "Chosen step", "At the end"], rows)


def build_ablation_table() -> str:
    runs = load_reference_records("ablation")
    pairs = [*group_by(runs, lambda run: run.pair)]
    rows = [
        [
            change,
            *(
                format_mean_and_deviation(filter_runs(runs, label, pair), get_train_accuracy, 1)
                for pair in pairs
            ),
        ]
        for label, change in ABLATIONS.items()
        if any(run.label == label for run in runs)
    ]
    return format_markdown_table(
        ["Change", *(format_pair_name(runs, pair) for pair in pairs)], rows
    )


def build_photos_table() -> str:
    by_method = group_by(
        load_reference_records("photos", "photos-adamatch"), lambda run: run.method
    )
    rows = [
        [
            f"`{method}`",
            format_mean_and_deviation(runs, digits=1),
            format_mean_and_deviation(runs, get_train_accuracy, 1),
        ]
        for method, runs in sorted(by_method.items(), key=lambda item: item[0] != BASELINE_METHOD)
    ]
    return format_markdown_table(["Method", "The test images", "The adapted images"], rows)


def build_features_table() -> str:
    """Each cell is over the seeds' means of a benchmark's pairs."""

    def format_cell(method: str, sweep: str) -> str:
        runs = [run for run in load_reference_records(sweep) if run.method == method]
        seeds = group_by(runs, lambda run: run.seed).values()
        means = [statistics.fmean(collect_values(seed_runs)) for seed_runs in seeds]
        return f"{statistics.fmean(means):.1f} ± {statistics.stdev(means):.1f}"

    sweeps = "features-office31", "features-officehome"
    rows = [
        [f"`{method}`", *(format_cell(method, sweep) for sweep in sweeps)]
        for method in (BASELINE_METHOD, "self-training-lda")
    ]
    return format_markdown_table(["Method", "Office-31 (6 pairs)", "Office-Home (12 pairs)"], rows)


def build_selection_table() -> str:
    # Across trials, ensv reads the predictions, which are not committed.
    regrets_by_rule = group_by(
        compute_regrets(load_reference_records("selection")), lambda regret: regret.rule
    )
    columns = [(among, pair) for among in ("trials", "checkpoints") for pair in SELECTION_PAIRS]

    def format_cell(rule: str, column: tuple[str, str]) -> str:
        points = [
            regret.test
            for regret in regrets_by_rule[rule]
            if (regret.among, regret.run.pair) == column
        ]
        return f"{statistics.fmean(points):z.2f} ({max(points):z.2f})" if points else ""

    rules = sorted(regrets_by_rule, key=lambda rule: rule == ENSV)
    header = ["Rule", *(f"{among.title()}, `{pair}`" for among, pair in columns)]
    return format_markdown_table(
        header,
        ([f"`{rule}`", *(format_cell(rule, column) for column in columns)] for rule in rules),
    )


TABLES: dict[str, Callable[[], str]] = {
    "headline": build_headline_table,
    "every-method": build_method_table,
    "other-pairs": build_other_pairs_table,
    "standard": build_standard_table,
    "papers": build_papers_table,
    "ablation": build_ablation_table,
    "features": build_features_table,
    "photos": build_photos_table,
    "selection": build_selection_table,
}
