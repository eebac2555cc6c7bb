"""The Python API, which the command line also calls."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from uda_bench.config.pair_loader import PairLoader
from uda_bench.config.sweep_file import SweepConfig
from uda_bench.data.images.collection import Collection, resolve_collection_path
from uda_bench.data.store import DataStore
from uda_bench.inference.export import export_model, validate_export_path
from uda_bench.inference.predictions import COLUMNS, Predictions, predict_images
from uda_bench.inference.predictor import Predictor, load_model_record, load_run_pair
from uda_bench.plugins.loading import load_plugins
from uda_bench.report.dataframe import to_dataframe
from uda_bench.runs.record import Record
from uda_bench.sweep.cost_estimate import estimate_sweep_cost
from uda_bench.sweep.executor_config import ExecutorConfig
from uda_bench.sweep.runner import SweepRunner
from uda_bench.training.checkpoint_files import load_chosen_weights
from uda_bench.training.device import CPU, select_device
from uda_bench.training.evaluation import Evaluator
from uda_bench.training.trainer import Trainer
from uda_bench.utils import console
from uda_bench.utils.constants import DEFAULT_RESULTS
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import StrPath, to_path_list
from uda_bench.utils.rng import preserve_rng_state

if TYPE_CHECKING:
    from pandas import DataFrame

# Under the results directory: copies of the arrays that runs train on, for workers and `evaluate`.
ARRAYS_DIRECTORY = ".arrays"

type Files = StrPath | Iterable[StrPath]


class RunOptions(TypedDict, total=False):
    """The keywords of `run` and `compare`, which mirror the command line's options."""

    source: Collection | Sequence[Collection] | None
    target: Collection | None
    target_test: Collection | None
    protocol: str | None
    # Any setting, by name. Each may also be a keyword of its own, as the common ones below are.
    settings: Mapping[str, object] | None
    image_size: int | str | None
    mirror: bool | None
    backbone: str | None
    weights: StrPath | None
    augment: str | Sequence[str] | None
    steps: int | None
    batch_size: int | None
    select: str | None
    plugins: Files
    device: str
    precision: str
    threads: int | None
    data: StrPath | None
    cache: StrPath | None
    results: StrPath


class CompareOptions(RunOptions, total=False):
    trials: int | None
    rank_by: str | None
    executor: str
    jobs: int | None
    gpus: int | None
    address: str | None
    slurm: Mapping[str, object] | None


def run(
    method: str,
    pair: str | None = None,
    *,
    seed: int = 0,
    options: Mapping[str, object] | None = None,
    quiet: bool = False,
    **keywords: Unpack[RunOptions],
) -> Record:
    """Train one method on one pair, or reuse the finished run, and return its record.

    A method that raises or diverges gives a record whose `status` is "failed".
    """
    variants = {method: {name: [value] for name, value in (options or {}).items()}}
    with console.suppress_output(quiet):
        runner = create_sweep_runner(
            methods=method, pairs=pair, seeds=[seed], options=variants, jobs=1, **keywords
        )
        if len(runner.configs) > 1:
            raise UserError(
                "A run has one method, pair and value of each setting. For more, use compare."
            )
        return runner.run()[0]


def compare(
    methods: str | Sequence[str] | None = None,
    pairs: str | Sequence[str] | None = None,
    *,
    sweep: StrPath | None = None,
    seeds: int | Sequence[int] | None = None,
    options: Mapping[str, Mapping[str, object]] | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    **keywords: Unpack[CompareOptions],
) -> "DataFrame":
    """Run every method on every pair with each of three seeds, and return a row for each run.

    `options` such as {"se": {"rampup": [0, 80]}} gives a method a variant for each value.
    """
    with console.suppress_output(quiet):
        runner = create_sweep_runner(
            sweep,
            methods=methods,
            pairs=pairs,
            seeds=seeds,
            options=options,
            dry_run=dry_run,
            **keywords,
        )
        if dry_run:
            from pandas import DataFrame

            return DataFrame([estimate.to_row() for estimate in estimate_sweep_cost(runner)])
        return to_dataframe([record for record in runner.run() if not record.is_trial])


def create_sweep_runner(
    sweep: StrPath | None = None,
    *,
    plugins: Files = (),
    data: StrPath | None = None,
    cache: StrPath | None = None,
    results: StrPath = DEFAULT_RESULTS,
    dry_run: bool = False,
    **keywords: Any,
) -> SweepRunner:
    """The one path from a request to its runs, shared by `run`, `compare` and their commands."""
    store, executor_options = DataStore(data, cache), {}
    for name in ("executor", "device", "precision", "jobs", "threads", "gpus", "address", "slurm"):
        if name in keywords:
            executor_options[name] = keywords.pop(name)
    store.offline |= dry_run
    results_directory = Path(results).expanduser()
    keywords |= _resolve_collections(keywords, results_directory / ARRAYS_DIRECTORY)
    keywords["plugins"] = [*map(str, to_path_list(plugins))]
    config = SweepConfig.from_file(sweep, keywords)
    executor_config = ExecutorConfig.from_options(**executor_options)
    return SweepRunner(config, executor_config, PairLoader(store), results_directory)


def _resolve_collections(keywords: Mapping[str, Any], array_directory: Path) -> dict[str, Any]:
    """Return the path of each image collection among `keywords`, after saving any arrays."""

    def resolve_path(collection: Collection, name: str) -> str:
        return str(resolve_collection_path(collection, name, array_directory))

    paths: dict[str, Any] = {}
    for name in ("source", "target", "target_test"):
        if (value := keywords.get(name)) is None:
            continue
        if name == "source" and _is_collection_list(value):
            paths[name] = [resolve_path(collection, name) for collection in value]
        else:
            paths[name] = resolve_path(value, name)
    return paths


def _is_collection_list(value: object) -> bool:
    """Tell a list of paths or (images, labels) tuples from a list of images."""
    return isinstance(value, list | tuple) and all(
        isinstance(item, str | PathLike) or (isinstance(item, tuple) and len(item) == 2)
        for item in value
    )


def evaluate(
    run_dir: StrPath,
    *,
    plugins: Files = (),
    device: str = "auto",
    data: StrPath | None = None,
    cache: StrPath | None = None,
) -> float | None:
    """Load a finished run's selected weights, and recompute their target test accuracy."""
    load_plugins(plugins)
    record = load_model_record(Path(run_dir))
    weights = load_chosen_weights(Path(run_dir), record.weights_sha256)
    pair = load_run_pair(record, store := DataStore(data, cache))
    if pair.target.fingerprint != record.target.fingerprint:
        raise UserError(
            f"The target {pair.target.name} has the fingerprint {pair.target.fingerprint}, "
            f"but the run used {record.target.fingerprint}."
        )
    with preserve_rng_state(torch_device := select_device(device)):
        trainer = Trainer(record, pair, torch_device, load_weights=False, cache=store.cache)
        trainer.method.load_state_dict(weights)
        return Evaluator(trainer).evaluate_test_split()[1]


class PredictOptions(TypedDict, total=False):
    views: int | None
    plugins: Files
    device: str
    data: StrPath | None
    cache: StrPath | None


def predict(
    run_dirs: Files, images: Collection, *, quiet: bool = False, **keywords: Unpack[PredictOptions]
) -> "DataFrame":
    """Return a row of `path`, `label` and `confidence` for each image. Several runs are averaged.

    If the images have labels, the frame's `attrs["accuracy"]` is the accuracy in percent.
    """
    from pandas import DataFrame

    with console.suppress_output(quiet):
        predictions = classify_images(run_dirs, images, **keywords)
    frame = DataFrame(predictions.to_rows(), columns=list(COLUMNS))
    frame.attrs["accuracy"] = predictions.accuracy
    return frame


def classify_images(
    run_dirs: Files,
    images: Collection,
    *,
    views: int | None = None,
    plugins: Files = (),
    device: str = "auto",
    data: StrPath | None = None,
    cache: StrPath | None = None,
) -> Predictions:
    load_plugins(plugins)
    store, torch_device = DataStore(data, cache), select_device(device)
    predictors = [
        Predictor(Path(path).expanduser(), store, torch_device) for path in to_path_list(run_dirs)
    ]
    if not predictors:
        raise UserError("run_dirs is empty. Give the directory of at least one run.")
    return predict_images(predictors, images, views, store.cache)


def export(
    run_dir: StrPath,
    output: StrPath,
    *,
    plugins: Files = (),
    data: StrPath | None = None,
    cache: StrPath | None = None,
) -> None:
    """Write a run's model to a .pt2 or .onnx file that runs without this package."""
    validate_export_path(path := Path(output).expanduser())
    load_plugins(plugins)
    export_model(Predictor(Path(run_dir).expanduser(), DataStore(data, cache), CPU), path)
