"""The schema of record.json."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Final, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, ValidationError
from pydantic_core import from_json

from uda_bench.config.rules import ORACLE
from uda_bench.config.run_config import RunConfig
from uda_bench.runs.migrations import migrate_record
from uda_bench.utils.errors import UserError, format_validation_error
from uda_bench.utils.files import write_atomically

FORMAT: Final = 2
RECORD_FILE = "record.json"
# Holds the time of a later request for a finished run, whose record is never rewritten.
REQUESTED_FILE = "requested.txt"


class DatasetInfo(BaseModel):
    name: str
    fingerprint: str
    caveat: str | None  # How it differs from the official copy.
    # The stored image size and the training image count. Release 0.1 recorded neither.
    size: tuple[int, int] | None = None
    padded: bool = False
    train_images: int | None = None
    intensity_window: tuple[float, float] | None = None


class EvaluationResult(BaseModel):
    """The metrics of one checkpoint."""

    step: int
    train_seconds: float
    images_forward: int
    losses: dict[str, float]  # Means since the previous checkpoint.
    scores: dict[str, float | None]  # By validator. None where it gave no finite number.
    class_shares: list[float]  # Of the predictions on the target sample.
    # These two need target labels. The oracle selects by the first, and nothing by the second.
    target_train_accuracy: FiniteFloat | None
    accuracy: FiniteFloat | None

    def has_score(self, rule: str) -> bool:
        return self.target_train_accuracy is not None if rule == ORACLE else rule in self.scores

    def get_score(self, rule: str) -> float | None:
        return self.target_train_accuracy if rule == ORACLE else self.scores.get(rule)


class Provenance(BaseModel):
    """Where a run's code and pretrained weights came from. It never decides reuse."""

    git_commit: str | None = None  # Of the checkout, if uda-bench runs from one.
    training_code_digest: str | None = None
    libraries: dict[str, str] = Field(default_factory=dict)
    weights_revision: str | None = None
    plugin_files: list[str] = Field(default_factory=list)  # Copies, relative to the run directory.


class Record(RunConfig):
    """One run: its configuration, data, code versions and results."""

    format: Literal[2]
    status: Literal["unfinished", "finished", "failed"] = "unfinished"
    accuracy: FiniteFloat | None = None  # Percent, on the target's test split.
    selected_step: int | None = None
    train_seconds: float = 0.0  # In training steps, without evaluation.
    images_forward: int = 0  # Through the backbone or a copy of it, in those steps.
    weights_sha256: str | None = None
    run_dir: str = ""
    error: str | None = None
    warnings: list[str] = Field(default_factory=list)
    requested: AwareDatetime
    source: DatasetInfo
    target: DatasetInfo
    classes: list[str]
    image_shape: tuple[int, int, int]
    per_class: bool = False  # Whether accuracy is the mean of the per-class accuracies.
    mirror_safe: bool = False
    class_numbers: dict[str, str] = Field(default_factory=dict)  # From the source's list file.
    uses_target_labels: bool = False
    notes: list[str] = Field(default_factory=list)  # On how the pair is split and scored.
    # By component: its declared version, plus "+DIGEST" where the code is the user's or edited.
    versions: dict[str, str]
    code: dict[str, str]  # The training version, and a digest of each plugin's source text.
    environment: dict[str, str]
    provenance: Provenance = Field(default_factory=Provenance)
    checkpoints: list[EvaluationResult] = Field(default_factory=list)

    @property
    def caveats(self) -> list[str]:
        datasets = [dataset for dataset in (self.source, self.target) if dataset.caveat]
        return [f"{info.name} is not the official copy: {info.caveat}." for info in datasets]

    @property
    def class_shares(self) -> dict[str, float]:
        """The fraction of the target sample that the selected checkpoint assigns to each class."""
        selected = select_checkpoint(self.checkpoints, self.settings.select)
        return dict(zip(self.classes, selected.class_shares, strict=True)) if selected else {}

    @property
    def method_version(self) -> str:
        return self.versions[f"method {self.method}"]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        path = directory / RECORD_FILE
        try:
            record = cls.from_json(path.read_bytes(), str(path))
            if (requested := directory / REQUESTED_FILE).exists():
                record.requested = datetime.fromisoformat(requested.read_text())
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}") from None
        record.run_dir = str(directory)  # It may have been moved.
        return record

    @classmethod
    def from_json(cls, content: bytes, origin: str) -> Self:
        """Parse a record of any released format. `origin` names it in errors."""
        try:
            fields = from_json(content)
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise UserError(f"{origin} is not a complete JSON object")
        if isinstance(version := fields.get("format"), int) and version > FORMAT:
            raise UserError(f"{origin} has format {version}, which needs a newer uda-bench")
        try:
            return cls.model_validate(migrate_record(fields))
        except ValidationError as error:
            problem = format_validation_error(error)
        except (KeyError, TypeError, AttributeError) as error:
            problem = f"a format 1 field is missing or malformed: {error}"
        raise UserError(f"{origin} is not a run record ({problem})")

    def save(self) -> None:
        write_atomically(Path(self.run_dir, RECORD_FILE), self.to_json().encode() + b"\n")

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)


def select_checkpoint(
    checkpoints: Sequence[EvaluationResult], rule: str
) -> EvaluationResult | None:
    """Return the first checkpoint with the highest score by `rule`, or None if it scored none."""

    def get_sort_key(checkpoint: EvaluationResult) -> float:
        score = checkpoint.get_score(rule)
        return -math.inf if score is None else score

    scored = (checkpoint for checkpoint in checkpoints if checkpoint.has_score(rule))
    return max(scored, key=get_sort_key, default=None)
