"""Train a planned run into its directory, and record the outcome."""

import traceback
from pathlib import Path

import torch

from uda_bench.data.held_out_list import write_test_image_list
from uda_bench.data.pair import Pair
from uda_bench.nn import Domain, Pretrained
from uda_bench.plugins.loading import format_exception
from uda_bench.runs.provenance import save_provenance
from uda_bench.runs.record import Record
from uda_bench.runs.storage import CHOSEN_WEIGHTS_FILE, load_finished_record, try_load_record
from uda_bench.training.checkpoint_files import delete_resume_files
from uda_bench.training.device import describe_environment, use_deterministic_kernels
from uda_bench.training.evaluation import DivergenceError
from uda_bench.training.loop import TrainingLoop
from uda_bench.training.trainer import Trainer
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import is_out_of_space, lock_directory, write_atomically
from uda_bench.utils.rng import preserve_rng_state

TRACEBACK_FILE = "traceback.txt"


def train_run(
    planned: Record, pair: Pair, device: torch.device, cache: Path | None = None
) -> Record:
    """Train or resume the run `planned`, and return its finished or failed record.

    An exception in the method fails the run. A full disk or a signal propagates instead, and
    leaves the run resumable.
    """
    record = planned.model_copy(update={"environment": describe_environment(device)}, deep=True)
    with lock_directory(directory := Path(record.run_dir)):
        # Another process may have finished the run while this one waited for the lock.
        if finished := load_finished_record(directory):
            console.log_info(f"Reusing the finished run in {directory}")
            return finished
        previous = try_load_record(directory)
        if previous and previous.status == "finished":
            console.log_warning(
                f"{directory / CHOSEN_WEIGHTS_FILE} is missing. Training the run again."
            )
        record.provenance = save_provenance(record)
        _train_and_save_record(record, previous, pair, device, cache)
    return record


def _train_and_save_record(
    record: Record, previous: Record | None, pair: Pair, device: torch.device, cache: Path | None
) -> None:
    directory = Path(record.run_dir)
    (directory / TRACEBACK_FILE).unlink(missing_ok=True)
    try:
        with preserve_rng_state(device), use_deterministic_kernels(device):
            trainer = Trainer(record, pair, device, cache=cache)
            record.provenance.weights_revision = _find_weights_revision(trainer)
            loop = TrainingLoop(trainer, record)
            if previous and trainer.step:
                record.warnings = previous.warnings
                _warn_if_environment_changed(record, previous)
            _warn_if_views_identical(record, trainer)
            write_test_image_list(directory, pair)
            loop.run()
        _warn_if_collapsed(record)
    except DivergenceError as error:
        record.status = "failed"
        record.error = f"Diverged by step {trainer.step:,}: {error}."
    except Exception as error:
        if is_out_of_space(error):
            raise
        record.status, record.error = "failed", format_exception(error)
        if not isinstance(error, UserError):
            write_atomically(directory / TRACEBACK_FILE, traceback.format_exc().encode())
    record.save()
    if record.status == "finished":
        delete_resume_files(directory)


def _find_weights_revision(trainer: Trainer) -> str | None:
    if trainer.features:
        return trainer.features.revision
    bodies = (module for module in trainer.method.modules() if isinstance(module, Pretrained))
    return next((body.revision for body in bodies), None)


def _add_warning(record: Record, warning: str) -> None:
    console.log_warning(warning)
    if warning not in record.warnings:
        record.warnings.append(warning)


def _warn_if_views_identical(record: Record, trainer: Trainer) -> None:
    if trainer.method.compares_views and not trainer.scheme.transforms(Domain.TARGET, weak=False):
        _add_warning(
            record,
            f"{record.method} compares views of an image, and under the augmentation "
            f"{record.settings.augment!r} they are identical.",
        )


def _warn_if_environment_changed(record: Record, previous: Record) -> None:
    changes = ", ".join(
        f"{name} {previous.environment.get(name)} to {value}"
        for name, value in record.environment.items()
        if previous.environment.get(name) != value
    )
    if changes:
        _add_warning(
            record, f"Resumed after a change ({changes}): an uninterrupted run may differ."
        )


def _warn_if_collapsed(record: Record) -> None:
    ranked = sorted(record.class_shares.items(), key=lambda item: -item[1])
    # The threshold is half of the images, or more if there are so few classes that half is normal.
    if ranked[0][1] >= min(0.9, max(0.5, 3 / len(ranked))):
        fractions = ", ".join(f"{name}: {fraction:.0%}" for name, fraction in ranked[:5])
        _add_warning(
            record, f"The model may have collapsed onto one class. It predicts {fractions}."
        )
