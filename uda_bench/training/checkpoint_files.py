"""The weights files and the resume file of a run directory."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from uda_bench.runs.predictions import load_predictions
from uda_bench.runs.record import EvaluationResult
from uda_bench.runs.storage import CHOSEN_WEIGHTS_FILE
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import write_atomically

LAST_WEIGHTS_FILE = "last.safetensors"
# All mutable state is in this one file, so a crash cannot leave parts that disagree.
RESUME_FILE = "resume.safetensors"

_CHECKPOINTS = TypeAdapter(list[EvaluationResult])


class CorruptStateError(Exception):
    """A file that resuming depends on is missing or corrupt."""


@dataclass(frozen=True)
class ResumeState:
    """The content of a resume file."""

    trainer_state: dict[str, Tensor]
    checkpoints: list[EvaluationResult]
    train_seconds: float
    # Of the best checkpoint so far. Empty if selection waits for all the candidate files.
    chosen_weights: bytes
    candidate_checksums: list[int]


def serialize_tensors(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save(_copy_to_cpu(tensors))


def bytes_to_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def tensor_to_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()


def save_resume_state(directory: Path, state: ResumeState) -> None:
    tensors = _copy_to_cpu(state.trainer_state) | {
        "checkpoints": bytes_to_tensor(_CHECKPOINTS.dump_json(state.checkpoints)),
        "train_seconds": torch.tensor(state.train_seconds, dtype=torch.float64),
        "chosen_weights": bytes_to_tensor(state.chosen_weights),
        "candidate_checksums": torch.tensor(state.candidate_checksums, dtype=torch.int64),
    }
    tensors["checksum"] = torch.tensor(_compute_checksum(tensors))
    write_atomically(directory / RESUME_FILE, safetensors.torch.save(tensors))


def load_resume_state(directory: Path, needs_candidates: bool) -> ResumeState | None:
    """Return the saved state, or None if there is no resume file.

    Raise `CorruptStateError` if that file is corrupt, or if a checkpoint that it lists has lost
    its predictions or, with `needs_candidates`, its weights.
    """
    if not (path := directory / RESUME_FILE).exists():
        return None
    state = _read_resume_file(path)
    checksums = []
    for checkpoint in state.checkpoints:
        if not load_predictions(directory, checkpoint.step, "sample_probabilities"):
            raise CorruptStateError(
                f"The predictions of step {checkpoint.step} in {directory} are missing or corrupt"
            )
        if needs_candidates:
            checksums.append(_compute_candidate_checksum(directory, checkpoint.step))
    if state.candidate_checksums and checksums != state.candidate_checksums:
        raise CorruptStateError(f"A candidate weights file in {directory} is corrupt")
    state.candidate_checksums[:] = checksums
    return state


def get_candidate_weights_path(directory: Path, step: int) -> Path:
    return directory / f"candidate-{step}.safetensors"


def save_candidate_weights(directory: Path, step: int, weights: bytes) -> int:
    """Write the weights of a checkpoint that may be selected later, and return their checksum."""
    write_atomically(get_candidate_weights_path(directory, step), weights)
    return zlib.crc32(weights)


def delete_resume_files(directory: Path) -> None:
    for path in (directory / RESUME_FILE, *directory.glob("candidate-*.safetensors")):
        path.unlink(missing_ok=True)


def save_weights(directory: Path, chosen_weights: bytes, last_weights: bytes) -> str:
    """Write both weights files, and return the SHA-256 of `chosen_weights`."""
    write_atomically(directory / LAST_WEIGHTS_FILE, last_weights)
    write_atomically(directory / CHOSEN_WEIGHTS_FILE, chosen_weights)
    return hashlib.sha256(chosen_weights).hexdigest()


def load_chosen_weights(directory: Path, sha256: str | None) -> dict[str, Tensor]:
    path = directory / CHOSEN_WEIGHTS_FILE
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(
            f"{path} is missing, or is not the file that the run's record describes. "
            "Delete it if it exists, and repeat the training command."
        )
    return safetensors.torch.load(content)


def _read_resume_file(path: Path) -> ResumeState:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        checksum = tensors.pop("checksum", None)  # Files of release 0.3 have no checksums.
        if checksum is None or int(checksum) == _compute_checksum(tensors):
            return ResumeState(
                checkpoints=_CHECKPOINTS.validate_json(tensor_to_bytes(tensors.pop("checkpoints"))),
                train_seconds=float(tensors.pop("train_seconds")),
                chosen_weights=tensor_to_bytes(tensors.pop("chosen_weights")),
                candidate_checksums=tensors.pop("candidate_checksums", torch.empty(0)).tolist(),
                trainer_state=tensors,
            )
    except safetensors.SafetensorError, ValidationError, KeyError:
        pass
    raise CorruptStateError(f"{path} is truncated or corrupt")


def _compute_candidate_checksum(directory: Path, step: int) -> int:
    if not (path := get_candidate_weights_path(directory, step)).is_file():
        raise CorruptStateError(f"{path} is missing")
    return zlib.crc32(path.read_bytes())


def _compute_checksum(tensors: dict[str, Tensor]) -> int:
    """Return the CRC-32 of the names and the bytes of contiguous CPU `tensors`."""
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(name.encode(), checksum)
        if tensor.numel():  # An empty tensor cannot be viewed as bytes.
            checksum = zlib.crc32(tensor.view(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _copy_to_cpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return contiguous copies, because safetensors rejects tensors that share memory."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
