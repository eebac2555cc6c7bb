"""A run whose saved state is damaged restarts, and ends on the weights of an uninterrupted run."""

import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.training import dump_checkpoints, plan_toy_run
from uda_bench.training.checkpoint_files import (
    RESUME_FILE,
    CorruptStateError,
    ResumeState,
    load_resume_state,
    save_resume_state,
)
from uda_bench.training.device import CPU
from uda_bench.training.runner import train_run
from uda_bench.training.trainer import Trainer


def zero_bytes(path, start_fraction, end_fraction):
    content = bytearray(path.read_bytes())
    start, end = (int(len(content) * fraction) for fraction in (start_fraction, end_fraction))
    content[start:end] = bytes(end - start)
    path.write_bytes(content)


def remove_checksums(directory):
    """Convert the resume file to the format of release 0.3."""
    tensors = safetensors.torch.load((directory / RESUME_FILE).read_bytes())
    del tensors["checksum"], tensors["candidate_checksums"]
    safetensors.torch.save_file(tensors, directory / RESUME_FILE)


def zero_end_without_checksums(directory):
    remove_checksums(directory)
    zero_bytes(directory / RESUME_FILE, 0.5, 1)


DAMAGE = {
    "empty": lambda directory: os.truncate(directory / RESUME_FILE, 0),
    "truncated": lambda directory: os.truncate(directory / RESUME_FILE, 50_000),
    "zeroed": lambda directory: zero_bytes(directory / RESUME_FILE, 0, 1),
    "zeroed tensor": lambda directory: zero_bytes(directory / RESUME_FILE, 0.3, 0.31),
    "zeroed end without checksums": zero_end_without_checksums,
    "no predictions": lambda directory: shutil.rmtree(directory / "predictions"),
    "zeroed predictions": lambda directory: zero_bytes(directory / "predictions/step-2.npz", 0, 1),
    "no candidate": lambda directory: (directory / "candidate-2.safetensors").unlink(),
    "zeroed candidate": lambda directory: zero_bytes(directory / "candidate-2.safetensors", 0.5, 1),
}


@pytest.fixture
def resume_after(monkeypatch, capsys):
    """Interrupt a run after step 5, call `modify` on its directory, and return the new log."""

    def resume_after(modify, select):
        planned, pair = plan_toy_run("se", select=select)
        run_step = Trainer.run_step

        def run_step_or_interrupt(trainer):
            if trainer.step == 5:
                raise KeyboardInterrupt
            run_step(trainer)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Trainer, "run_step", run_step_or_interrupt)
            train_run(planned, pair, CPU)
        modify(Path(planned.run_dir))
        capsys.readouterr()
        actual, log = train_run(planned, pair, CPU), capsys.readouterr().err
        expected = train_run(*plan_toy_run("se", "expected", select=select), CPU)
        assert actual.status == "finished"
        assert actual.weights_sha256 == expected.weights_sha256
        assert dump_checkpoints(actual) == dump_checkpoints(expected)
        assert actual.images_forward == expected.images_forward
        return log

    return resume_after


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_run_restarts_with_one_message(resume_after, damage):
    log = resume_after(DAMAGE[damage], select="ensv" if "candidate" in damage else "source-val")
    assert log.count("Restarting the run from step 0") == 1
    assert "Resuming" not in log


@pytest.mark.parametrize("select", ["source-val", "ensv"])
@pytest.mark.parametrize("modify", [Path.exists, remove_checksums])
def test_intact_run_resumes_with_or_without_checksums(resume_after, modify, select):
    log = resume_after(modify, select)
    assert "Resuming at step 4" in log
    assert "Restarting" not in log


def test_finished_run_without_weights_is_retrained(capsys):
    planned, pair = plan_toy_run("se")
    expected = train_run(planned, pair, CPU)
    (path := Path(expected.run_dir, "chosen.safetensors")).unlink()
    actual = train_run(planned, pair, CPU)
    assert capsys.readouterr().err.count("Training the run again") == 1
    assert path.exists()
    assert actual.weights_sha256 == expected.weights_sha256
    assert dump_checkpoints(actual) == dump_checkpoints(expected)


@given(offset=st.integers(1, 60), bit=st.integers(0, 7))
def test_checksum_detects_any_flipped_bit_of_tensor_data(offset, bit):
    tensors = {
        "scalar": torch.tensor(1.5),
        "mask": torch.tensor([True, False]),
        "bfloat16": torch.ones(2, 8, dtype=torch.bfloat16).T,
    }
    save_resume_state(Path(), ResumeState(tensors, [], 1.0, b"weights", []))
    torch.testing.assert_close(load_resume_state(Path(), False).trainer_state, tensors)
    content = bytearray(Path(RESUME_FILE).read_bytes())
    content[-offset] ^= 1 << bit
    Path(RESUME_FILE).write_bytes(content)
    with pytest.raises(CorruptStateError):
        load_resume_state(Path(), False)
