"""Runs that are killed, signaled, out of disk space, or started twice."""

import os
import signal
import time
from pathlib import Path

import pytest

import uda_bench
from tests.support.forked_cli import ForkedCommand
from tests.support.training import dump_checkpoints
from uda_bench import Record

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

TIMEOUT_SECONDS = 120
COMMAND = (
    "run --method dwt-mec-mt --pair fonts-optdigits --steps 60 --batch-size 8 --json "
    "--select source-val --device cpu --precision float32"
)


@pytest.fixture(scope="module")
def reference_results(tmp_path_factory):
    return tmp_path_factory.mktemp("uninterrupted")


@pytest.fixture
def run_in_process(run, reference_results):
    """Run `COMMAND` from Python. By default this reuses the module's uninterrupted run."""

    def run_in_process(results=reference_results, **keywords):
        return run("dwt-mec-mt", steps=60, select="source-val", results=results, **keywords)

    return run_in_process


def wait_for_run_file(name, command):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not any(Path().glob(f"results/runs/*/*/*/{name}")) and command.process.is_alive():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_repeatedly_killed_run_equals_uninterrupted_run(run_in_process):
    # At the first record, during training, and between the two writes of a checkpoint.
    for name in ("record.json", "resume.safetensors", "predictions/step-45.npz"):
        command = ForkedCommand(COMMAND)
        wait_for_run_file(name, command)
        command.process.kill()
        assert command.wait()[0] == -signal.SIGKILL
    _, output, errors = ForkedCommand(COMMAND).wait()
    actual, expected = Record.model_validate_json(output), run_in_process()
    assert "Resuming at step" in errors
    assert dump_checkpoints(actual) == dump_checkpoints(expected)
    for name in ("chosen.safetensors", "last.safetensors"):
        assert Path(actual.run_dir, name).read_bytes() == Path(expected.run_dir, name).read_bytes()
    assert not [*Path(actual.run_dir).rglob("*.partial")]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_leaves_resumable_run(run_in_process, signal_number):
    command = ForkedCommand(COMMAND)
    wait_for_run_file("resume.safetensors", command)
    os.kill(command.process.pid, signal_number)
    status, _, errors = command.wait()
    assert status == 128 + signal_number
    assert "The same command resumes" in errors
    assert "Traceback" not in errors
    assert uda_bench.load_results().status.tolist() == ["unfinished"]
    assert dump_checkpoints(run_in_process("results/runs")) == dump_checkpoints(run_in_process())


@pytest.mark.parametrize("is_cache_warm", [False, True])
def test_full_disk_leaves_no_failed_run_or_partial_file(run, run_in_process, is_cache_warm):
    if is_cache_warm:
        run(steps=1, results="warmup", cache="cache")
    status, _, errors = ForkedCommand(f"{COMMAND} --cache cache", max_file_size=200_000).wait()
    assert status == 1
    assert "Free some space" in errors
    assert "Traceback" not in errors
    assert not [*Path().rglob("*.partial")]
    records = [Record.from_directory(path.parent) for path in Path("results").rglob("record.json")]
    assert [record.status for record in records] == ["unfinished"] * is_cache_warm
    resumed = run_in_process("results/runs", cache="cache")
    assert resumed.weights_sha256 == run_in_process().weights_sha256


def test_concurrent_commands_share_directories_without_repeating_work():
    commands = [ForkedCommand(f"{COMMAND} --cache cache") for _ in range(2)]
    statuses, outputs, errors = zip(*(command.wait() for command in commands), strict=True)
    assert statuses == (0, 0)
    assert outputs[0] == outputs[1]
    assert "".join(errors).count("Decoding fonts") == 1
    assert "".join(errors).count("Reusing the finished run") == 1
