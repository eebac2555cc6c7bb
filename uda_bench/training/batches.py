"""The batch of each step, which depends only on the seed and the step."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from uda_bench.augment.scheme import PixelStatistics, Scheme, apply
from uda_bench.config.run_config import RunConfig
from uda_bench.data.loader import ImageLoader
from uda_bench.data.sampler import InfiniteSampler
from uda_bench.nn import Domain
from uda_bench.plugins.batch import Batch
from uda_bench.training.features import gather_view
from uda_bench.training.step_runners import EagerStepRunner
from uda_bench.utils.rng import derive_seed


class BatchBuilder:
    """Creates the `Batch` of each step.

    `labels` has an entry for the target only if the method is a declared upper bound. Images with
    a label of `class_count` or above are then never sampled, since the model has no such output.
    With `get_view_loaders`, views are cached features instead of augmented pixels.
    """

    def __init__(
        self,
        config: RunConfig,
        scheme: Scheme,
        loaders: dict[Domain, ImageLoader],
        labels: dict[Domain, Tensor],
        class_count: int,
        replayable: bool,
        get_view_loaders: Callable[[Domain, bool], list[ImageLoader]] | None = None,
    ) -> None:
        self._get_view_loaders = get_view_loaders
        self._seed, self._settings, self._scheme = config.seed, config.settings, scheme
        self._loaders, self._labels, self._replayable = loaders, labels, replayable
        self._samplers = {}
        for domain in Domain:
            indices = torch.arange(len(loaders[domain]), device=labels[Domain.SOURCE].device)
            if domain in labels:
                indices = indices[labels[domain] < class_count]
            self._samplers[domain] = InfiniteSampler(indices, config.seed, "order", domain.name)

    def create_batch(self, step: int, stage_steps: range, runner: EagerStepRunner) -> Batch:
        """Return the batch of `step`. Every step-dependent value is an input of `runner`."""

        def get_indices(domain: Domain, step: int) -> Tensor:
            batch_size = self._settings.batch_size
            return self._samplers[domain].get_indices(step * batch_size, batch_size)

        def gather_rows(domain: Domain, gather: Callable[[Tensor], Tensor]) -> Tensor:
            return runner.get_tensor(lambda step: gather(get_indices(domain, step)))

        def gather_labels(domain: Domain) -> Tensor:
            return gather_rows(domain, self._labels[domain].__getitem__)

        def get_generator(purpose: str, *seed_key: int | str) -> torch.Generator:
            return runner.get_generator(
                lambda step: derive_seed(self._seed, purpose, step, *seed_key)
            )

        @cache
        def load_crops(domain: Domain, *view_key: int) -> tuple[Tensor, PixelStatistics]:
            loader, margin = self._loaders[domain], self._settings.margin
            generator = get_generator("crop", domain.name, *view_key) if margin else None
            return loader.preprocessor.preprocess(gather_rows(domain, loader.get_pixels), generator)

        def create_view(domain: Domain, weak: bool, view_index: int) -> Tensor:
            if self._get_view_loaders:
                loaders = self._get_view_loaders(domain, weak)
                return runner.get_tensor(
                    lambda step: gather_view(loaders, get_indices(domain, step), step + view_index)
                )
            view_key = (weak, view_index) if self._scheme.own_crops else ()
            images, statistics = load_crops(domain, *view_key)
            generator = get_generator("view", domain.name, weak, view_index)
            # Clone, so that an in-place transform cannot change the next view.
            return apply(
                self._scheme.transforms(domain, weak), images.clone(), generator, statistics
            )

        def evaluate_schedule(schedule: Callable[[float], float]) -> float | Tensor:
            return runner.get_scalar(
                lambda step: schedule((step - stage_steps.start) / len(stage_steps))
            )

        return Batch(
            create_view,
            gather_labels(Domain.SOURCE),
            gather_rows(Domain.TARGET, torch.clone),
            gather_labels(Domain.TARGET) if Domain.TARGET in self._labels else None,
            step - stage_steps.start,
            len(stage_steps),
            evaluate_schedule if self._replayable else None,
        )
