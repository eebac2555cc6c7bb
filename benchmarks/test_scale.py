"""Measure the time and peak memory of complete commands, on small and large inputs."""

import io
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from PIL import Image

import uda_bench

COMMAND = [sys.executable, "-m", "uda_bench"]
# Measure from a small process, since a child's peak RSS starts at its parent's RSS.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_peak_megabytes(*arguments):
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, *COMMAND, *map(str, arguments)]
    return int(subprocess.check_output(command)) // 1024


def test_help(benchmark):
    benchmark.extra_info["peak_mb"] = benchmark.pedantic(
        measure_peak_megabytes, ["--help"], rounds=5
    )


@pytest.mark.parametrize(("runs", "jobs"), [(1, 1), (20, 1), (20, 2)])
def test_tiny_runs(benchmark, tmp_path, runs, jobs):
    arguments = ["compare", "--methods", "se", "--pairs", "fonts-optdigits", "--steps", 4]
    arguments += ["--seeds", runs, "--jobs", jobs, "--threads", 1, "--results", tmp_path]
    benchmark.extra_info["peak_mb"] = benchmark.pedantic(measure_peak_megabytes, arguments)


@pytest.fixture(scope="module", params=[20_000, 200_000])
def image_directory(request, tmp_path_factory):
    """Return a directory with source/ and target/. Trailing bytes make each JPEG file distinct."""
    directory, generator = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    for domain, label in product(("source", "target"), range(10)):
        (class_directory := directory / domain / str(label)).mkdir(parents=True)
        image = Image.fromarray(generator.integers(256, size=(32, 32, 3), dtype=np.uint8))
        image.save(content := io.BytesIO(), "JPEG")
        for number in range(request.param // 20):
            (class_directory / f"{number}.jpg").write_bytes(content.getvalue() + b"%d" % number)
    return directory


def test_first_run_on_image_files(benchmark, image_directory, tmp_path):
    arguments = [
        "run",
        "--method",
        "se",
        "--source",
        image_directory / "source",
        "--target",
        image_directory / "target",
    ]
    arguments += ["--image-size", 60, "--steps", 100, "--cache", tmp_path, "--results", tmp_path]
    benchmark.extra_info["peak_mb"] = benchmark.pedantic(measure_peak_megabytes, arguments)


def test_table_of_10000_records(benchmark, tmp_path):
    record = uda_bench.run("se", "fonts-optdigits", steps=4, results=tmp_path / "one")
    generator = np.random.default_rng(0)
    for record.method, record.pair, record.seed in product(
        "abcdefghijklmnopqrst", "uvwxyzABCD", range(50)
    ):
        record.checkpoints[-1].accuracy = generator.normal(90)
        record.run_dir = f"{tmp_path}/many/{record.pair}/{record.method}/{record.seed}"
        record.save()
    arguments = ["table", "--results", tmp_path / "many"]
    benchmark.extra_info["peak_mb"] = benchmark.pedantic(
        measure_peak_megabytes, arguments, rounds=3
    )
