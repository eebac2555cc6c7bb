"""The training loop: steps, checkpoints, and the state that lets an interrupted run resume."""

import time
from collections.abc import Callable
from pathlib import Path

from uda_bench.config.rules import ENSV
from uda_bench.runs.predictions import save_predictions
from uda_bench.runs.record import Record, select_checkpoint
from uda_bench.selection.ranking import compute_ensemble_agreement
from uda_bench.training import checkpoint_files
from uda_bench.training.checkpoint_files import CorruptStateError, ResumeState, serialize_tensors
from uda_bench.training.device import synchronize_device
from uda_bench.training.evaluation import DivergenceError, Evaluator
from uda_bench.training.trainer import Trainer
from uda_bench.utils import console
from uda_bench.utils.signals import defer_signals

SAVE_INTERVAL_SECONDS = 30


class TrainingLoop:
    """Trains into the directory of `record`, resuming from its resume file if that is intact."""

    def __init__(self, trainer: Trainer, record: Record) -> None:
        self._trainer, self._record, self._directory = trainer, record, Path(record.run_dir)
        self._evaluator = Evaluator(trainer)
        # EnsV scores a checkpoint against all the others, so each keeps its weights until the end.
        self._keeps_candidates = record.settings.select == ENSV
        self._chosen_weights = b""
        self._candidate_checksums: list[int] = []
        record.checkpoints, record.train_seconds = [], 0.0
        try:
            self._load_resume_state()
        except CorruptStateError as error:
            console.log_warning(f"{error}. Restarting the run from step 0.")
            checkpoint_files.delete_resume_files(self._directory)

    def run(self) -> None:
        """Train to the last step, write the weights, and mark the record as finished."""
        trainer, record, step_count = self._trainer, self._record, self._record.settings.steps
        self._save_record()
        while trainer.step < step_count:  # Repeats only if a signal's handler returns.
            with defer_signals() as signals:
                with console.track_progress(record.label, step_count, trainer.step) as advance:
                    while trainer.step < step_count and not signals:
                        self._train_until_next_save(advance, signals)
                        if trainer.at_checkpoint:
                            self._evaluate_checkpoint()
                        self._save_resume_state()
                        self._save_record()
                if signals:
                    console.log_info(
                        f"Saved step {trainer.step:,}. The same command resumes there."
                    )
        self._score_ensemble_agreement()
        self._finish_record()

    def _train_until_next_save(
        self, advance_progress: Callable[[int], None], signals: list[int]
    ) -> None:
        """Run steps until a checkpoint, a signal or the save interval, then synchronize once."""
        trainer, start_time = self._trainer, time.perf_counter()
        while True:
            trainer.run_step()
            advance_progress(1)
            is_save_due = time.perf_counter() - start_time > SAVE_INTERVAL_SECONDS
            if trainer.at_checkpoint or is_save_due or signals:
                break
        synchronize_device(trainer.device)
        self._record.train_seconds += time.perf_counter() - start_time
        if names := trainer.find_nonfinite_losses():
            raise DivergenceError(f"the {names[0]} loss is not finite")

    def _evaluate_checkpoint(self) -> None:
        """Record the scores and predictions of this step, and its weights if it may be selected."""
        record, method, step = self._record, self._trainer.method, self._trainer.step
        checkpoint, predictions = self._evaluator.evaluate_checkpoint(record.train_seconds)
        save_predictions(self._directory, step, predictions)
        record.checkpoints.append(checkpoint)
        if self._keeps_candidates:
            weights = serialize_tensors(method.state_dict())
            checksum = checkpoint_files.save_candidate_weights(self._directory, step, weights)
            self._candidate_checksums.append(checksum)
        elif select_checkpoint(record.checkpoints, record.settings.select) is checkpoint:
            self._chosen_weights = serialize_tensors(method.state_dict())

    def _score_ensemble_agreement(self) -> None:
        record = self._record
        candidates = [(record, checkpoint) for checkpoint in record.checkpoints]
        scores = compute_ensemble_agreement(candidates)
        for checkpoint, score in zip(record.checkpoints, scores, strict=True):
            checkpoint.scores[ENSV] = score

    def _finish_record(self) -> None:
        """Select a checkpoint, write the weights files, and set the result of the record."""
        record, directory = self._record, self._directory
        selected = select_checkpoint(record.checkpoints, record.settings.select)
        assert selected
        if self._keeps_candidates:
            path = checkpoint_files.get_candidate_weights_path(directory, selected.step)
            self._chosen_weights = path.read_bytes()
        last_weights = serialize_tensors(self._trainer.method.state_dict())
        sha256 = checkpoint_files.save_weights(directory, self._chosen_weights, last_weights)
        record.status, record.weights_sha256 = "finished", sha256
        record.selected_step, record.accuracy = selected.step, selected.accuracy

    def _save_record(self) -> None:
        self._record.images_forward = self._trainer.images_forward
        self._record.save()

    def _save_resume_state(self) -> None:
        state = ResumeState(
            self._trainer.state_dict(),
            self._record.checkpoints,
            self._record.train_seconds,
            self._chosen_weights,
            self._candidate_checksums,
        )
        checkpoint_files.save_resume_state(self._directory, state)

    def _load_resume_state(self) -> None:
        trainer, record = self._trainer, self._record
        if state := checkpoint_files.load_resume_state(self._directory, self._keeps_candidates):
            trainer.load_state_dict(state.trainer_state)
            record.checkpoints, record.train_seconds = state.checkpoints, state.train_seconds
            self._chosen_weights = state.chosen_weights
            self._candidate_checksums = state.candidate_checksums
            console.log_info(f"Resuming at step {trainer.step:,} of {record.settings.steps:,}")
