"""Run the command line in a process forked from a server that has already imported torch."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path
from uuid import uuid4

from uda_bench.cli import main


class ForkedCommand:
    """A running command. Its output goes to files in the working directory."""

    def __init__(self, line, max_file_size=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "uda_bench.api", "sklearn.cluster"])
        self._paths = [Path(f"{uuid4().hex}.{name}").resolve() for name in ("stdout", "stderr")]
        arguments = line, dict(os.environ), self._paths, max_file_size
        self.process = context.Process(target=run_command, args=arguments, daemon=True)
        self.process.start()

    def wait(self):
        """Return (exit status, output, errors)."""
        self.process.join()
        return self.process.exitcode, *(path.read_text("utf-8") for path in self._paths)


def run_command(line, environment, output_paths, max_file_size):
    import resource

    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    if max_file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    sys.argv = ["uda-bench", *line.split()]
    main()
