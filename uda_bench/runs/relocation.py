"""Finding a run's own images after its project directory has been moved."""

from pathlib import Path

from uda_bench.data.custom_paths import CustomDataPaths


def relocate_paths(paths: CustomDataPaths, run_directory: Path) -> CustomDataPaths:
    """Replace each missing path by its longest suffix that exists above `run_directory`.

    This is a guess, which the caller must confirm by the data's fingerprint.
    """

    def relocate_path(recorded: str) -> str:
        path, parents = Path(recorded), run_directory.resolve().parents
        suffixes = (path.parts[start:] for start in range(1, len(path.parts)))
        candidates = (parent.joinpath(*suffix) for suffix in suffixes for parent in parents)
        return recorded if path.exists() else str(next(filter(Path.exists, candidates), path))

    return CustomDataPaths(
        source=tuple(map(relocate_path, paths.sources)),
        target=relocate_path(paths.target),
        target_test=paths.target_test and relocate_path(paths.target_test),
    )
