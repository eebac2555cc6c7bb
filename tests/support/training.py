"""Helpers that train methods on the toy task."""

from pathlib import Path

import safetensors.torch

from uda_bench import Pair, register_pair
from uda_bench.runs.planning import create_run_record
from uda_bench.testing.contract import MethodFixture, create_toy_dataset
from uda_bench.training.checkpoint_files import serialize_tensors


def register_toy_pair(name, source=None, target=None):
    source = source or create_toy_dataset("source", 0)
    pair = Pair(source, target or create_toy_dataset("target", 1))
    register_pair(name)(lambda store: pair)
    return name


def create_trainer(method, **settings):
    return MethodFixture(method).create_trainer(**settings)


def plan_toy_run(method, results="results", pair=None, **settings):
    """Return the record and the pair that `train_run` takes."""
    trainer = create_trainer(method, pair=pair, **settings)
    return create_run_record(trainer.config, trainer.pair, Path(results)), trainer.pair


def train_to_end(trainer):
    while trainer.step < trainer.config.settings.steps:
        trainer.run_step()
    return trainer


def train_with_resumes(method, **settings):
    """Train to the end, moving the serialized state to a new trainer after every step."""
    trainer = create_trainer(method, **settings)
    while trainer.step < trainer.config.settings.steps:
        trainer.run_step()
        state = safetensors.torch.load(serialize_tensors(trainer.state_dict()))
        trainer = create_trainer(method, **settings)
        trainer.load_state_dict(state)
    return trainer


def serialize_weights(trainer):
    return serialize_tensors(trainer.method.state_dict())


def dump_checkpoints(record):
    """Return the record's checkpoints without their timings."""
    return [checkpoint.model_dump(exclude={"train_seconds"}) for checkpoint in record.checkpoints]
