"""Format the summary that `uda-bench run` prints."""

from uda_bench.report.formats import collapse_whitespace
from uda_bench.runs.record import Record

MAX_LISTED_CLASS_COUNT = 50


def format_run_summary(record: Record) -> str:
    if record.accuracy is None:
        fractions = sorted(record.class_shares.items(), key=lambda item: -item[1])
        class_summary = ", ".join(
            f"{name}: {fraction:.0%}" for name, fraction in fractions[:MAX_LISTED_CLASS_COUNT]
        )
        class_summary += ", ..." * (len(fractions) > MAX_LISTED_CLASS_COUNT)
        result = f"accuracy unavailable without target labels. Predicted classes: {class_summary}"
    else:
        result = f"{record.accuracy:.2f}% on the target's test split"
    lines = [
        f"{record.label} on {record.pair}: {collapse_whitespace(result)}",
        f"Step {record.selected_step:,} of {record.settings.steps:,}, chosen by "
        f"{record.settings.select}, after {record.train_seconds:.0f} s of training.",
        *record.notes,
        *record.caveats,
        f"Record and weights: {record.run_dir}",
    ]
    return "\n".join(lines)
