"""Recording where a run's code came from."""

import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

from uda_bench.config.resolution import get_run_plugins
from uda_bench.plugins.source import combine_digests
from uda_bench.runs.identity import get_training_files
from uda_bench.runs.record import Provenance, Record
from uda_bench.utils.files import write_atomically

SOURCE_DIRECTORY = "source"
# `Record.environment` has the versions of uda-bench, Python, torch and NumPy.
_LIBRARIES = "pillow", "scikit-learn", "timm"


def save_provenance(record: Record) -> Provenance:
    """Copy the user's plugin files into the run directory, and return the run's provenance."""
    sources = {}
    for component, plugin in get_run_plugins(record).items():
        for file in plugin.source if "+" in record.versions[component] else ():
            if file.path:
                # One directory for each enclosing package, so that imports work in the copy.
                depth = file.module.count(".") + (file.path.name == "__init__.py")
                name = file.path.relative_to(file.path.parents[depth]).as_posix()
                sources[f"{SOURCE_DIRECTORY}/{name}"] = file.text
    for name, text in sources.items():
        write_atomically(Path(record.run_dir, name), text.encode())
    return Provenance(
        git_commit=_read_git_commit(),
        training_code_digest=combine_digests(file.syntax_digest for file in get_training_files()),
        libraries=_read_library_versions(),
        plugin_files=sorted(sources),
    )


@cache
def _read_git_commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except OSError, subprocess.CalledProcessError:
        return None


@cache
def _read_library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
