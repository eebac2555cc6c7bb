"""Train a method on a pair, one step at a time, without any file access."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from uda_bench.config.pair_loader import get_input_shape
from uda_bench.config.run_config import RunConfig
from uda_bench.data.loader import ImageLoader, Preprocessor
from uda_bench.data.pair import Pair, Subset, split_pair
from uda_bench.data.store import DataStore
from uda_bench.nn import Domain
from uda_bench.plugins.batch import Batch
from uda_bench.plugins.method import Method, Stage, Update
from uda_bench.plugins.registry import AUGMENTATIONS
from uda_bench.training.batches import BatchBuilder
from uda_bench.training.features import FeatureStore
from uda_bench.training.layer_hooks import ForwardImageCounter, WhiteningRamp
from uda_bench.training.model_builder import (
    MethodBuilder,
    TaskSpec,
    apply_runtime_optimizations,
    create_preprocessor,
)
from uda_bench.training.optimization import StageOptimizer, compute_lr_multiplier
from uda_bench.training.step_runners import CUDAGraphStepRunner, EagerStepRunner, can_capture_graph
from uda_bench.utils.errors import UserError
from uda_bench.utils.rng import seed_global_rngs

type NamedLosses = list[tuple[str, Tensor]]


class Trainer:
    """Holds the method, the data and the optimizer state of a run, and runs its steps.

    Without `load_weights`, a pretrained backbone is built with random weights. `cache` is the
    directory for an encoder's features.
    """

    def __init__(
        self,
        config: RunConfig,
        pair: Pair,
        device: torch.device,
        load_weights: bool = True,
        cache: Path | None = None,
    ) -> None:
        self.config, self.pair, self.device = config, pair, device
        settings = config.settings
        self.subsets = split_pair(pair, settings.source_validation, config.seed)
        self.scheme = AUGMENTATIONS[settings.augment].factory(pair)
        self._image_shape = get_input_shape(pair, settings)

        self.features = None
        if settings.encoder:
            self.features = FeatureStore(
                config, pair, self.scheme, DataStore(cache=cache).cache, device
            )

        source_loader = self._create_loader(self.subsets.source_train, None)
        target_loader = self._create_loader(self.subsets.target_train, None)
        task = TaskSpec(
            target_loader.preprocessor.shape,
            tuple(pair.classes),
            (pair.source.name, pair.target.name),
            len(target_loader),
        )
        loaders = {Domain.SOURCE: source_loader, Domain.TARGET: target_loader}
        source_labels = self._load_labels(self.subsets.source_train)
        builder = MethodBuilder(config, task, device, load_weights, loaders, source_labels)
        method = builder.build_method()
        self.method = apply_runtime_optimizations(method, config.precision)
        self.batches = self._create_batch_builder(loaders, source_labels)
        self._whitening_ramp = WhiteningRamp(method)
        self._image_counter = ForwardImageCounter(method)

        self.step = self.images_forward = 0
        steps, count = settings.steps, min(settings.checkpoints, settings.steps)
        self._checkpoint_steps = {steps * number // count for number in range(1, count + 1)}
        self._stages = list(_allocate_stage_steps(method.stages(), steps))
        self._enter_stage(range(0), Stage([]))  # The first step enters the first stage.
        # The sums stay on the device, so that logging never synchronizes with it.
        self._loss_sums: dict[str, Tensor] = {}
        self._loss_counts: Counter[str] = Counter()

    @property
    def at_checkpoint(self) -> bool:
        return self.step in self._checkpoint_steps

    def create_loader(self, subset: Subset) -> ImageLoader:
        return self._create_loader(subset, self.method)

    def run_step(self) -> None:
        """Run one training step."""
        stage_steps, stage = self._find_stage(self.step)
        counter = self._image_counter
        counter.count = 0
        seed_global_rngs(self.device, self.config.seed, "step", self.step)
        if self.step == stage_steps.start and stage.start:
            with torch.no_grad():
                stage.start()
        if stage_steps != self._stage_steps:
            self._enter_stage(stage_steps, stage)

        initial_count = counter.count
        losses, image_count = self._step_runner.run(self.step, lambda: self._run_updates(stage))
        counter.count = initial_count + image_count  # A graph replay calls no forward hook.
        for name, loss in losses:
            self._loss_sums[name] = loss + self._loss_sums.get(name, 0)
            self._loss_counts[name] += 1
        self.step += 1
        with torch.no_grad():
            self._whitening_ramp.set_progress(self.step / self.config.settings.steps)
            if self.at_checkpoint:
                self.method.before_scoring()
        self.images_forward += counter.count

    def take_mean_losses(self) -> dict[str, float]:
        """Return the mean of each loss since the previous call, and reset the sums."""
        sums, counts = self._loss_sums, self._loss_counts
        self._loss_sums, self._loss_counts = {}, Counter()
        return {name: float(total) / counts[name] for name, total in sums.items()}

    def find_nonfinite_losses(self) -> list[str]:
        """Return the names of the losses whose running sum is infinite or NaN."""
        return [name for name, total in self._loss_sums.items() if not total.isfinite()]

    def state_dict(self) -> dict[str, Tensor]:
        """Return all the state that later steps depend on."""
        sections = {
            "method": self.method.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "loss_sum": self._loss_sums,
            "loss_count": {name: torch.tensor(count) for name, count in self._loss_counts.items()},
            "trainer": {"counts": torch.tensor([self.step, self.images_forward])},
        }
        return {
            f"{section}/{name}": tensor
            for section, tensors in sections.items()
            for name, tensor in tensors.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        def get_section(name: str) -> dict[str, Tensor]:
            prefix = f"{name}/"
            return {key[len(prefix) :]: state[key] for key in state if key.startswith(prefix)}

        self.method.load_state_dict(get_section("method"))
        self.step, self.images_forward = state["trainer/counts"].tolist()
        if self.step:  # The optimizer state belongs to the stage of the last completed step.
            self._enter_stage(*self._find_stage(self.step - 1))
            self._optimizer.load_state_dict(get_section("optimiser"))
        sums, counts = get_section("loss_sum"), get_section("loss_count")
        self._loss_sums = {name: total.to(self.device) for name, total in sums.items()}
        self._loss_counts = Counter({name: int(count) for name, count in counts.items()})

    def _create_loader(self, subset: Subset, method: Method | None) -> ImageLoader:
        if self.features:
            return self.features.create_loader(subset)
        return ImageLoader(subset, self._create_preprocessor(subset, method), self.device)

    def _create_preprocessor(self, subset: Subset, method: Method | None) -> Preprocessor:
        return create_preprocessor(self.config.settings, self._image_shape, subset.dataset, method)

    def _create_batch_builder(
        self, loaders: dict[Domain, ImageLoader], source_labels: Tensor
    ) -> BatchBuilder:
        method, features = self.method, self.features
        subsets = self.subsets.source_train, self.subsets.target_train
        loaders = {
            domain: loader.copy_with_statistics(
                self._create_preprocessor(subsets[domain], method).statistics
            )
            for domain, loader in loaders.items()
        }
        labels = {Domain.SOURCE: source_labels}
        if method.uses_target == "labels":
            labels[Domain.TARGET] = self._load_labels(subsets[Domain.TARGET])

        def get_view_loaders(domain: Domain, weak: bool) -> list[ImageLoader]:
            assert features
            return features.get_view_loaders(subsets[domain], domain, weak)

        if features:  # Encode the usual views now, so that they do not count as training time.
            uses_target_views = method.uses_target in ("images", "labels")
            for domain in [Domain.SOURCE, *[Domain.TARGET] * uses_target_views]:
                get_view_loaders(domain, False)
        return BatchBuilder(
            self.config,
            self.scheme,
            loaders,
            labels,
            len(self.pair.classes),
            method.replayable,
            get_view_loaders if features else None,
        )

    def _load_labels(self, subset: Subset) -> Tensor:
        method_name, dataset_name = self.config.method, subset.dataset.name
        if subset.labels is None:
            raise UserError(f"{method_name} needs labels, and {dataset_name} has none.")
        if subset.labels.min() >= len(self.pair.classes):
            raise UserError(
                f"{method_name} needs labels, and no training image of {dataset_name} has a "
                "class of the source."
            )
        return torch.from_numpy(subset.labels).to(self.device)

    def _find_stage(self, step: int) -> tuple[range, Stage]:
        return next((steps, stage) for steps, stage in self._stages if step in steps)

    def _enter_stage(self, stage_steps: range, stage: Stage) -> None:
        """Create new optimizer state and a new step runner for `stage`."""
        self._stage_steps = stage_steps
        self._optimizer = StageOptimizer(self.method, stage.updates, self.config.settings)
        use_graph = self._optimizer.is_capturable and can_capture_graph(
            self.method, self.scheme, self.device
        )
        self._step_runner = (CUDAGraphStepRunner if use_graph else EagerStepRunner)(self.device)

    def _run_updates(self, stage: Stage) -> tuple[NamedLosses, int]:
        """Run the capturable part of a step. Return its losses and its forward image count."""
        settings, steps = self.config.settings, self._stage_steps
        initial_count = self._image_counter.count
        batch = self.batches.create_batch(self.step, steps, self._step_runner)
        lr_multiplier = self._step_runner.get_scalar(
            lambda step: compute_lr_multiplier(settings, step - steps.start, len(steps))
        )
        losses: NamedLosses = []
        for update in stage.updates:
            losses += self._compute_gradients(update, batch)
            self._optimizer.step(update, lr_multiplier)
        with torch.no_grad():
            self.method.after_step()
        return losses, self._image_counter.count - initial_count

    def _compute_gradients(self, update: Update, batch: Batch) -> NamedLosses:
        """Set `grad` on the parameters of `update` and no others, and return its losses."""
        losses = update.losses(batch)
        _check_losses(losses, update)
        parameters = self._optimizer.get_trainable_parameters(update)
        if update.manual_backward:
            self._collect_manual_gradients(update, parameters)
        elif parameters:
            torch.stack([*losses.values()]).sum().backward(inputs=parameters)
        return [(name, loss.detach()) for name, loss in losses.items()]

    def _collect_manual_gradients(self, update: Update, parameters: list[Tensor]) -> None:
        """Keep the gradients of `parameters`, and clear those of the rest of the method."""
        # An assigned gradient may alias another, and fused kernels need the parameter's layout.
        gradients = {
            parameter: torch.empty_like(parameter).copy_(parameter.grad.detach())
            for parameter in parameters
            if parameter.grad is not None
        }
        if parameters and not gradients:
            raise UserError(
                f"{_get_function_name(update)} computed no gradient. With manual_backward=True, "
                "it must call backward() or assign the grad of its parameters."
            )
        for parameter in self.method.parameters():
            parameter.grad = gradients.get(parameter)


def _allocate_stage_steps(
    stages: Sequence[Stage], step_count: int
) -> Iterator[tuple[range, Stage]]:
    """Divide `step_count` among `stages` in proportion to `share`, with at least 1 for each."""
    if not isinstance(stages, Sequence):
        raise UserError("stages must return a list: [Stage(...)].")
    if step_count < len(stages):
        raise UserError(
            f"A method of {len(stages)} stages needs at least as many steps, got {step_count}."
        )
    cumulative_shares, start = list(accumulate(stage.share for stage in stages)), 0
    for index, stage in enumerate(stages):
        end = round(step_count * cumulative_shares[index] / cumulative_shares[-1])
        end = min(max(end, start + 1), step_count - (len(stages) - 1 - index))
        yield range(start, end), stage
        start = end


def _check_losses(losses: object, update: Update) -> None:
    if (
        not isinstance(losses, dict)
        or not losses
        or not all(isinstance(loss, Tensor) and loss.ndim == 0 for loss in losses.values())
    ):
        raise UserError(
            f"{_get_function_name(update)} must return a dict of scalar tensors, "
            'such as {"name": loss}.'
        )


def _get_function_name(update: Update) -> str:
    return getattr(update.losses, "__qualname__", "losses")
