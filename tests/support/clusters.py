"""Real clusters on loopback, for as long as a test module needs them."""

import getpass
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SLURM_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
ReturnToService=2
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""
# `ray start` refuses worker nodes on loopback, which Ray's own class for tests allows.
RAY_CLUSTER = """
import pathlib, signal, sys
from ray.cluster_utils import Cluster

port, directory = int(sys.argv[1]), sys.argv[2]
node = {"node_ip_address": "127.0.0.1", "object_store_memory": 80_000_000}
cluster = Cluster()
cluster.add_node(num_cpus=0, gcs_server_port=port, include_dashboard=False, **node)
for _ in range(2):
    cluster.add_node(num_cpus=1, **node)
pathlib.Path(directory, "ready").touch()
signal.pause()
"""


def wait_until(condition, timeout_seconds=240):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in sockets]


@contextmanager
def start_daemon(command, directory, environment):
    with Path(directory, "daemons.log").open("a") as log:
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def start_slurm():
    """Start one node with two CPUs, and yield the environment variables that locate it."""
    host = socket.gethostname().partition(".")[0]
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        values = {
            "host": host,
            "directory": directory,
            "user": getpass.getuser(),
            "ports": find_free_ports(2),
        }
        Path(directory, "slurm.conf").write_text(SLURM_CONFIGURATION.format(**values))
        (key := Path(directory, "munge.key")).write_bytes(os.urandom(64))
        key.chmod(0o600)
        environment = {"SLURM_CONF": f"{directory}/slurm.conf"}
        files = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *files]
        stack.enter_context(start_daemon(munged, directory, environment))
        wait_until(Path(directory, "munge.socket").exists)
        for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"]):
            stack.enter_context(start_daemon(command, directory, environment))

        def run_command(*command):
            return subprocess.run(command, env=os.environ | environment, capture_output=True).stdout

        wait_until(
            lambda: run_command("sinfo", "-h", "-p", "main", "-o", "%t").strip() == b"idle", 60
        )
        stack.callback(run_command, "scancel", "--signal=KILL", "--full", "-u", getpass.getuser())
        yield environment


@contextmanager
def start_ray():
    """Start a head without CPUs, and two worker nodes with one CPU each."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        [port] = find_free_ports(1)
        environment = {
            "RAY_ADDRESS": f"127.0.0.1:{port}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or else Ray swaps loopback for the LAN.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # It would still report that reports are off.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
        }
        # Without this file in its home, a head asks the cloud providers' metadata addresses.
        Path(directory, "ray_bootstrap_config.yaml").write_text("max_workers: 2")
        command = [sys.executable, "-c", RAY_CLUSTER, str(port), directory]
        directories = {"HOME": directory, "RAY_TMPDIR": directory}
        process = stack.enter_context(start_daemon(command, directory, environment | directories))
        wait_until(lambda: Path(directory, "ready").exists() or process.poll() is not None)
        assert process.poll() is None, Path(directory, "daemons.log").read_text()
        yield environment
