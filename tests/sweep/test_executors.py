"""One sweep on local workers, on Ray and on Slurm, with workers and drivers that die."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import uda_bench
from tests.support import clusters
from tests.support.clusters import wait_until
from uda_bench import Method, UserError, register_method
from uda_bench.sweep.executors.slurm import parse_time_limit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends POSIX signals")

PLUGIN = '''
import os, signal, time
from pathlib import Path

import helper
from uda_bench import Pair, register_method, register_pair
from uda_bench.plugins.registry import METHODS
from uda_bench.testing.contract import create_toy_dataset

DIRECTORY = Path(__file__).parent
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR2


@register_pair("toy")
def create_toy_pair(store):
    return Pair(create_toy_dataset("source", 0), create_toy_dataset("target", 1))


@register_method("waits")
class Waits(METHODS["entropy"].factory):
    """Log each step, and block in step 3 until `hold` is deleted or a signal arrives."""

    def losses(self, batch):
        with (DIRECTORY / "steps").open("a") as file:
            print(batch.step, file=file)
        if batch.step == 3:
            (DIRECTORY / f"waiting-{os.getpid()}").touch()
            handlers = list(map(signal.getsignal, STOP_SIGNALS))
            # The training loop restores the previous handler of a signal that it has received.
            hold_file = DIRECTORY / "hold"
            while hold_file.exists() and handlers == list(map(signal.getsignal, STOP_SIGNALS)):
                time.sleep(0.02)
        return {name: helper.FACTOR * loss for name, loss in super().losses(batch).items()}


@register_method("crashes")
class Crashes(Waits):
    def losses(self, batch):
        os._exit(1)
'''
COMPARE = "compare --plugin plugin.py --pairs toy --steps 8 --batch-size 4 --threads 1 --json"
SINGLE_RUN = f"{COMPARE} --methods waits --seeds 1"


@pytest.fixture(
    scope="module",
    params=["local", *(pytest.param(name, marks=pytest.mark.cluster) for name in ("ray", "slurm"))],
)
def cluster(request):
    """Start the executor, and yield the options that select it."""
    if request.param == "local":
        yield "--jobs 2"
        return
    if request.param == "slurm" and not (shutil.which("slurmd") and shutil.which("munged")):
        pytest.skip("needs Slurm and munge")
    with (
        getattr(clusters, f"start_{request.param}")() as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        yield f"--executor {request.param}"


@pytest.fixture(autouse=True)
def plugin(isolated):
    Path("plugin.py").write_text(PLUGIN)
    Path("helper.py").write_text("FACTOR = 1.0")
    yield
    Path("hold").unlink(missing_ok=True)
    sys.modules.pop("helper", None)


def parse_weight_digests(output):
    return {(run["method"], run["seed"]): run["weights_sha256"] for run in json.loads(output)}


def wait_for_weight_digests(process):
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    return parse_weight_digests(output)


def start_blocked_sweep(start, line):
    """Return the driver, and the process ID of a worker that is blocked in its run."""
    Path("hold").touch()
    # A shell starts background jobs, as CI may be, with Ctrl-C ignored.
    driver = start(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    waiting = wait_until(lambda: driver.poll() is not None or list(Path().glob("waiting-*")))
    assert waiting is not True, driver.communicate()[1]
    return driver, int(waiting[0].name.partition("-")[2])


def read_statuses():
    return [json.loads(path.read_text())["status"] for path in Path("results").rglob("record.json")]


def read_logged_steps():
    return list(map(int, Path("steps").read_text().split()))


def test_24_runs_have_the_same_weights_though_a_worker_dies_and_the_plugin_is_edited(
    cluster, start, cli
):
    line = f"{COMPARE} --methods waits,source-only,se,dwt-mec --seeds 6"
    expected = parse_weight_digests(cli(f"{line} --results here")[1])
    for path in Path().glob("waiting-*"):
        path.unlink()
    driver, worker = start_blocked_sweep(start, f"{line} {cluster}")
    Path("helper.py").write_text("FACTOR = 2.0")
    Path("plugin.py").write_text("broken(")
    os.kill(worker, signal.SIGKILL)
    Path("hold").unlink()
    assert wait_for_weight_digests(driver) == expected
    assert read_statuses() == ["finished"] * 24


def test_a_killed_driver_starts_again_and_records_each_run_once(cluster, start, cli):
    line = f"{COMPARE} --methods waits --seeds 3"
    driver, _ = start_blocked_sweep(start, f"{line} {cluster}")
    driver.kill()
    driver = start(f"{line} {cluster}")
    Path("hold").unlink()
    result = wait_for_weight_digests(driver)
    assert read_statuses() == ["finished"] * 3
    assert read_logged_steps().count(7) == 3
    assert result == parse_weight_digests(cli(f"{line} --results here")[1])


def test_ctrl_c_stops_the_workers_with_their_state_saved(cluster, start):
    driver, _ = start_blocked_sweep(start, f"{SINGLE_RUN} {cluster}")
    driver.send_signal(signal.SIGINT)
    assert "Traceback" not in driver.communicate(timeout=120)[1]
    assert driver.returncode == 130
    wait_for_weight_digests(start(f"{SINGLE_RUN} {cluster}"))
    assert read_logged_steps() == list(range(8))


def test_a_run_that_kills_every_worker_is_recorded_as_failed_and_the_rest_go_on(cli):
    status, output, _ = cli(f"{COMPARE} --methods crashes,se --seeds 1 --jobs 2")
    crashed, other = json.loads(output)
    assert (status, crashed["status"], other["status"]) == (1, "failed", "finished")
    assert crashed["error"].startswith("No worker finished it")


def test_slurm_gets_its_options_and_requeues_a_pre_empted_job(cluster, start):
    if "slurm" not in cluster:
        pytest.skip("only Slurm pre-empts")

    def run_command(line):
        return subprocess.run(line.split(), capture_output=True, text=True, check=True).stdout

    options = (
        "--results 10%jobs --partition main --account physics --time 1:30:00 --sbatch comment=hello"
    )
    driver, _ = start_blocked_sweep(start, f"{SINGLE_RUN} {cluster} {options}")
    job, *fields = run_command("squeue -h -o %i|%P|%a|%l|%k").strip().split("|")
    assert fields == ["main", "physics", "1:30:00", "hello"]
    run_command("sbatch --partition urgent --cpus-per-task 2 --output /dev/null --wrap true")
    wait_for_weight_digests(driver)
    assert read_logged_steps() == list(range(8))
    [log] = Path("10%jobs/.slurm").glob("*.out")
    text = log.read_text()
    assert text.count(f"Starting with JobEnvironment(job_id={job},") == 2
    assert ("this job is preempted" in text, text.count("Job completed")) == (True, 1)
    refused = start(f"{SINGLE_RUN} {cluster} --seed 9 --partition absent").communicate()[1]
    assert "Slurm refused the jobs" in refused


def test_a_method_of_the_running_script_cannot_go_to_workers():
    register_method("mine")(type("Mine", (Method,), {"__module__": "__main__"}))
    with pytest.raises(UserError, match="Move it to a file"):
        uda_bench.compare("mine", "fonts-optdigits", jobs=2)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("90", 90), ("10:30", 11), ("2:00:00", 120), ("1-12", 2160), ("1-0:05", 1445)],
)
def test_time_limits_are_parsed_in_every_slurm_format(limit, expected):
    assert parse_time_limit(limit) == expected
