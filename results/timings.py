"""Generate the manual's speed tables from the committed benchmark timings."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from results.markdown import format_markdown_table

CPU_TIMINGS_PATH = Path(__file__).parent / "reference" / "timings.json"
GPU_TIMINGS_PATH = CPU_TIMINGS_PATH.with_name("gpu-timings.json")
PRECISIONS = "float32", "bfloat16"
IMPLEMENTATIONS = "plain", *PRECISIONS
GFLOP_PER_STEP = {"se-digits": 17, "se-signs": 1670}  # Counted as direct convolution.


def save_timings(report_path: Path, timings_path: Path) -> None:
    """Save the fields of pytest-benchmark's report that the tables use, and no host details."""
    report = json.loads(report_path.read_text("utf-8"))
    timings = {
        benchmark["name"]: {
            "ms": round(1000 * benchmark["stats"]["median"], 3),
            "interquartile_ms": round(1000 * benchmark["stats"]["iqr"], 3),
            "rounds": benchmark["stats"]["rounds"],
        }
        | benchmark["extra_info"]
        for benchmark in report["benchmarks"]
    }
    if timings_path.exists() and (missing := load_timings(timings_path).keys() - timings.keys()):
        raise SystemExit(f"{report_path} lacks {min(missing)}. Delete it, or run every benchmark.")
    processor = report["machine_info"]["cpu"]["brand_raw"]
    content = {"processor": processor, "date": report["datetime"][:10], "benchmarks": timings}
    timings_path.write_text(json.dumps(content, indent=1) + "\n", "utf-8")
    load_timings.cache_clear()


@cache
def load_timings(path: Path = CPU_TIMINGS_PATH) -> dict[str, dict[str, Any]]:
    return json.loads(path.read_text("utf-8"))["benchmarks"]


def get_milliseconds(name: str, path: Path = CPU_TIMINGS_PATH) -> float:
    return load_timings(path)[name]["ms"]


def format_milliseconds(name: str) -> str:
    """Return "" for a skipped benchmark, such as bfloat16 on a processor that lacks it."""
    if name not in load_timings():
        return ""
    milliseconds = get_milliseconds(name)
    return f"{milliseconds:,.{int(milliseconds < 10)}f}"


def list_cases(test: str, variant: str = "", path: Path = CPU_TIMINGS_PATH) -> list[str]:
    """Return CASE for each benchmark named `test[CASE-variant]`, or `test[CASE]` by default."""
    prefix, suffix = f"{test}[", f"-{variant}]" if variant else "]"
    return [
        name.removeprefix(prefix).removesuffix(suffix)
        for name in load_timings(path)
        if name.startswith(prefix) and name.endswith(suffix)
    ]


def compute_speedup(test: str, case: str, precision: str, path: Path = CPU_TIMINGS_PATH) -> float:
    plain_milliseconds = get_milliseconds(f"{test}[{case}-plain]", path)
    return plain_milliseconds / get_milliseconds(f"{test}[{case}-{precision}]", path)


def format_step_table(test: str) -> str:
    def format_cell(case: str, precision: str) -> str:
        text = format_milliseconds(f"{test}[{case}-{precision}]")
        return text and f"{text} ({compute_speedup(test, case, precision):.1f}x)"

    rows = [
        [
            case,
            load_timings()[f"{test}[{case}-plain]"]["setting"],
            format_milliseconds(f"{test}[{case}-plain]"),
            *(format_cell(case, precision) for precision in PRECISIONS),
        ]
        for case in list_cases(test, "plain")
    ]
    return format_markdown_table(
        ["Case", "Method, backbone, image, batch", "Plain, ms", *PRECISIONS], rows
    )


def format_gpu_step_table() -> str:
    test = "test_gpu_steps"

    def format_row(case: str) -> list[str]:
        timings = (
            load_timings(GPU_TIMINGS_PATH)[f"{test}[{case}-{name}]"] for name in IMPLEMENTATIONS
        )
        plain_ms, *optimized_ms = (timing["ms"] / timing["steps"] for timing in timings)
        cells = (f"{step_ms:.1f} ({plain_ms / step_ms:.1f}x)" for step_ms in optimized_ms)
        return [case, f"{plain_ms:.1f}", *cells]

    rows = map(format_row, list_cases(test, "plain", GPU_TIMINGS_PATH))
    return format_markdown_table(["Case", "Plain, ms", *PRECISIONS], rows)


def format_speedup_summary() -> str:
    """Return the README's summary of the CPU and GPU step tables."""

    def format_range(test: str, precision: str, path: Path) -> str:
        cases = list_cases(test, precision, path)
        speedups = [compute_speedup(test, case, precision, path) for case in cases]
        return f"{min(speedups):.1f} to {max(speedups):.1f}" if speedups else "(not timed)"

    machines = (
        ("two cores", "test_step", CPU_TIMINGS_PATH),
        ("an H200", "test_gpu_steps", GPU_TIMINGS_PATH),
    )
    return "\n".join(
        f"- On {hardware}, {format_range(test, 'bfloat16', path)} times as fast in bfloat16, "
        f"and {format_range(test, 'float32', path)} in float32."
        for hardware, test, path in machines
    )


def format_throughput_table() -> str:
    def format_row(label: str, name_prefix: str, gflop: float) -> list[str]:
        names = (f"{name_prefix}{precision}]" for precision in PRECISIONS)
        cells = (
            f"{1000 * gflop / get_milliseconds(name):,.0f}" if name in load_timings() else ""
            for name in names
        )
        return [label, *cells]

    matmul_gflop = load_timings()["test_matmul[float32]"]["gflop"]
    rows = [format_row("A product of large matrices", "test_matmul[", matmul_gflop)]
    rows += [
        format_row(case, f"test_step[{case}-", gflop) for case, gflop in GFLOP_PER_STEP.items()
    ]
    return format_markdown_table(["GFLOP/s", *PRECISIONS], rows)


def format_overhead_table() -> str:
    """Return the minimum, median and maximum ratio of a method's step to its network passes."""
    ratios = {
        method: get_milliseconds(f"test_method[{method}-step]")
        / get_milliseconds(f"test_method[{method}-passes]")
        for method in list_cases("test_method", "step")
    }
    methods = sorted(ratios, key=ratios.__getitem__)
    selected_methods = methods[0], methods[len(methods) // 2], methods[-1]
    row = [f"{ratios[method]:.2f} (`{method}`)" for method in selected_methods]
    return format_markdown_table(["Least", "Median", "Most"], [row])


def format_whitening_table() -> str:
    rows = [
        [
            shape,
            format_milliseconds(f"test_plain[{shape}]"),
            *(
                format_milliseconds(f"test_channels_last[{layer}-{precision}-{shape}]")
                for precision in PRECISIONS
                for layer in ("whitening", "batch-norm")
            ),
        ]
        for shape in list_cases("test_plain")
    ]
    header = ["Input", "Plain", "Ours", "Batch norm", "Ours, bfloat16", "Batch norm, bfloat16"]
    return format_markdown_table(header, rows)


def format_augmentation_table() -> str:
    schemes = "tfa", "intensity", "strong", "roy"
    rows = [
        [
            shape,
            *(
                format_milliseconds(f"test_view[{shape}-{scheme}]")
                for scheme in ("plain-tfa", *schemes)
            ),
        ]
        for shape in list_cases("test_view", "plain-tfa")
    ]
    return format_markdown_table(
        ["Batch", "Plain `tfa`", *(f"`{scheme}`" for scheme in schemes)], rows
    )


def format_scale_table() -> str:
    benchmark_names = {
        "`--help`": "test_help",
        "`compare` of one tiny run": "test_tiny_runs[1-1]",
        "`compare` of 20 tiny runs": "test_tiny_runs[20-1]",
        "The same with `--jobs 2`": "test_tiny_runs[20-2]",
        "`run` on 20,000 files": "test_first_run_on_image_files[20000]",
        "`run` on 200,000 files": "test_first_run_on_image_files[200000]",
        "`table` of 10,000 records": "test_table_of_10000_records",
    }
    rows = [
        [command, f"{get_milliseconds(name) / 1000:.1f}", f"{load_timings()[name]['peak_mb']:,}"]
        for command, name in benchmark_names.items()
    ]
    return format_markdown_table(["Command", "Seconds", "Peak memory, MB"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "steps": partial(format_step_table, "test_step"),
    "photo-steps": partial(format_step_table, "test_photo_step"),
    "gpu-steps": format_gpu_step_table,
    "speed-ups": format_speedup_summary,
    "rates": format_throughput_table,
    "overheads": format_overhead_table,
    "whitening": format_whitening_table,
    "augmentation": format_augmentation_table,
    "scale": format_scale_table,
}
