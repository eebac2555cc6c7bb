"""The checks that every method must pass, on a toy task that trains in seconds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from uda_bench.config.resolution import resolve_run_config
from uda_bench.config.run_config import Precision
from uda_bench.data.dataset import Dataset, Split
from uda_bench.data.pair import Pair
from uda_bench.nn import Domain, Network, evaluating
from uda_bench.plugins.loading import format_exception
from uda_bench.plugins.registry import ARGUMENT_SUFFIX, BACKBONES
from uda_bench.training.checkpoint_files import serialize_tensors
from uda_bench.training.device import CPU
from uda_bench.training.trainer import Trainer
from uda_bench.utils.errors import UserError
from uda_bench.utils.rng import preserve_rng_state

SHORT_RUN_STEPS = 8
# Enough steps for a slow teacher to pass its threshold, and for a delayed loss to become active.
LONG_RUN_STEPS = 600


class ContractViolationError(UserError):
    """A method violates the contract."""


def create_toy_dataset(name: str, seed: int, side: int = 16, count: int = 96) -> Dataset:
    """Return `count` noisy images of a vertical bar, a horizontal bar or a cross."""
    generator = np.random.RandomState(seed)
    labels = generator.permutation(count) % 3
    images = generator.randint(0, 90, (count, side, side)).astype(np.uint8)
    bar = slice(3 * side // 8, 5 * side // 8)
    images[labels != 0, bar] += 160
    images[labels != 1, :, bar] |= 160
    train_count = count * 2 // 3
    train = Split(images[:train_count], labels[:train_count])
    test = Split(images[train_count:], labels[train_count:])
    return Dataset(name, ("upright", "level", "cross"), train, test)


class MethodFixture:
    """Creates trainers of the method under test on the toy task."""

    def __init__(self, method: str, options: Mapping[str, object] | None = None) -> None:
        self.method, self.options = method, options or {}
        self.pair = Pair(create_toy_dataset("source", seed=0), create_toy_dataset("target", seed=1))

    def create_trainer(
        self, pair: Pair | None = None, precision: Precision = "float32", **settings: object
    ) -> Trainer:
        settings = {"steps": SHORT_RUN_STEPS, "batch_size": 8} | settings
        config = resolve_run_config(
            self.method, "fonts-optdigits", "quick", 0, precision, self.options, settings
        )
        return Trainer(config, pair or self.pair, CPU)


def check_trains_on_every_backbone(fixture: MethodFixture) -> None:
    for backbone in BACKBONES.all():
        if not backbone.endswith(ARGUMENT_SUFFIX):  # A family such as timm needs a download.
            _train_to_end(fixture.create_trainer(backbone=backbone))


def check_trains_in_bfloat16(fixture: MethodFixture) -> None:
    _train_to_end(fixture.create_trainer(precision="bfloat16"))


def check_repeats_with_the_same_seed(fixture: MethodFixture) -> None:
    first, second = (_train_to_end(fixture.create_trainer()) for _ in range(2))
    if _serialize_weights(first) != _serialize_weights(second):
        raise ContractViolationError(
            "Two runs with the same seed differ. Sample from torch's global generator."
        )


def check_resumes_exactly(fixture: MethodFixture) -> None:
    uninterrupted, resumed = _train_to_end(fixture.create_trainer()), fixture.create_trainer()
    for _ in range(SHORT_RUN_STEPS):
        resumed.run_step()
        state = safetensors.torch.load(serialize_tensors(resumed.state_dict()))
        resumed = fixture.create_trainer()
        resumed.load_state_dict(state)
    if _serialize_weights(resumed) != _serialize_weights(uninterrupted):
        raise ContractViolationError(
            "A resumed run differs from an uninterrupted run. "
            "Keep all mutable state in parameters or buffers."
        )


def check_uses_the_target_as_declared(fixture: MethodFixture) -> None:
    pairs = fixture.pair, replace(fixture.pair, target=create_toy_dataset("target", seed=2))
    uses_target = fixture.create_trainer().method.uses_target
    if uses_target in ("nothing", "statistics"):
        first, second = (_train_to_end(fixture.create_trainer(pair)) for pair in pairs)
        if uses_target == "nothing" and _serialize_weights(first) != _serialize_weights(second):
            raise ContractViolationError(
                'The target changes the model, though uses_target is "nothing".'
            )
        if not _have_equal_tensors(first, second, nn.Module.parameters):
            raise ContractViolationError(
                f'The target changes weights, though uses_target is "{uses_target}".'
            )
    if uses_target == "nothing":
        return

    # Any forward pass changes buffers, so they count only for a method of statistics.
    get_tensors = nn.Module.buffers if uses_target == "statistics" else nn.Module.parameters
    first, second = (fixture.create_trainer(pair, steps=LONG_RUN_STEPS) for pair in pairs)
    for _ in range(LONG_RUN_STEPS):
        first.run_step()
        second.run_step()
        if not _have_equal_tensors(first, second, get_tensors):
            return
    raise ContractViolationError(
        "Other target images give the same weights, so no loss depends on the target."
    )


def check_ignores_target_labels(fixture: MethodFixture) -> None:
    original, target = fixture.create_trainer(), fixture.pair.target
    if original.method.uses_target == "labels":
        return
    assert target.train.labels is not None
    permuted_split = Split(target.train.images, np.roll(target.train.labels, 1))
    permuted_pair = replace(fixture.pair, target=replace(target, train=permuted_split))
    permuted = _train_to_end(fixture.create_trainer(permuted_pair))
    if _serialize_weights(_train_to_end(original)) != _serialize_weights(permuted):
        raise ContractViolationError("Permuting the target's labels changes the model.")


def check_predicts_each_image_alone(fixture: MethodFixture) -> None:
    trainer = _train_to_end(fixture.create_trainer())
    images = trainer.create_loader(trainer.subsets.target_train)[torch.arange(256) % 64]
    method, initial_weights = trainer.method, _serialize_weights(trainer)
    with evaluating(method):
        for domain in Domain:
            batch_logits = method.predict(images, domain).logits
            single_logits = [method.predict(image, domain).logits for image in images[:8].split(1)]
            if not torch.allclose(torch.cat(single_logits), batch_logits[:8], rtol=1e-3, atol=1e-3):
                raise ContractViolationError(
                    "A prediction depends on the rest of the batch, or is random."
                )
    if _serialize_weights(trainer) != initial_weights:
        raise ContractViolationError("Predicting changes a buffer.")


def check_handles_extreme_logits(fixture: MethodFixture) -> None:
    def saturate_logits(_head: object, _features: object, logits: Tensor) -> Tensor:
        return logits + (1e4 * logits.sign() - logits).detach()

    trainer = fixture.create_trainer()
    for module in trainer.method.modules():
        if isinstance(module, Network):
            module.head.register_forward_hook(saturate_logits)
    _train_to_end(trainer)


CHECKS: list[Callable[[MethodFixture], None]] = [
    check_trains_on_every_backbone,
    check_trains_in_bfloat16,
    check_repeats_with_the_same_seed,
    check_resumes_exactly,
    check_uses_the_target_as_declared,
    check_ignores_target_labels,
    check_predicts_each_image_alone,
    check_handles_extreme_logits,
]


def check_method(method: str) -> Iterator[tuple[str, str | None]]:
    """Yield the description of each check, with its error message or None if it passes."""
    fixture = MethodFixture(method)
    for check in CHECKS:
        message = None
        try:
            with preserve_rng_state(CPU):
                check(fixture)
        except Exception as error:
            message = format_exception(error)
        yield check.__name__.removeprefix("check_").replace("_", " "), message


def _train_to_end(trainer: Trainer) -> Trainer:
    """Run the remaining steps, and check that the losses and the parameters are finite."""
    while trainer.step < trainer.config.settings.steps:
        trainer.run_step()
    if names := trainer.find_nonfinite_losses():
        raise ContractViolationError(
            f"The {names[0]} loss is not finite. Prefer log_softmax to softmax().log()."
        )
    if not all(parameter.isfinite().all() for parameter in trainer.method.parameters()):
        raise ContractViolationError("A gradient is not finite.")
    return trainer


def _have_equal_tensors(
    first: Trainer, second: Trainer, get_tensors: Callable[[nn.Module], Iterator[Tensor]]
) -> bool:
    return all(map(torch.equal, get_tensors(first.method), get_tensors(second.method), strict=True))


def _serialize_weights(trainer: Trainer) -> bytes:
    return serialize_tensors(trainer.method.state_dict())
