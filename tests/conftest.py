import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import uda_bench
from uda_bench.plugins.registry import REGISTRIES

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# Tiny tensors are fastest on one thread, and commands must match this process to agree with it.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

CHECKOUT = Path(__file__).parents[1]

pytest_plugins = ["tests.support.pretrained"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.environ.get("UDA_BENCH_TEST_DATA"):
        pytest.skip("UDA_BENCH_TEST_DATA is not set")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(tmp_path, shared_cache, monkeypatch):
    """No test touches the network or the user's directories, or leaves a plugin registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UDA_BENCH_OFFLINE", "1")
    monkeypatch.setenv("UDA_BENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("UDA_BENCH_CACHE", str(shared_cache))
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.delenv("UDA_BENCH_MIRROR", raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for registry in REGISTRIES.values():
        monkeypatch.setattr(registry, "_plugins", registry.all())


@pytest.fixture
def run():
    """Return a function that trains a few steps on the embedded pair."""

    def run(method="se", pair="fonts-optdigits", **keywords):
        defaults = {"steps": 4, "batch_size": 8, "device": "cpu", "precision": "float32"}
        return uda_bench.run(method, pair, **defaults | keywords)

    return run


@pytest.fixture
def start():
    """Start the command in a process of its own."""
    processes = []

    def start(line, **keywords):
        command = [sys.executable, "-m", "uda_bench", *line.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        processes.append(subprocess.Popen(command, **pipes, **keywords))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process, and return (exit status, output, errors)."""
    from uda_bench.cli import main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def cli(line, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["uda-bench", *line.split(), *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return cli
