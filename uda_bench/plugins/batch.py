"""The data that a method receives in one step."""

from collections import Counter
from collections.abc import Callable

from torch import Tensor

from uda_bench.nn import Domain
from uda_bench.utils.errors import UserError


class Batch:
    """Labeled source images and an equal number of unlabeled target images.

    Every call of `source` or `target` returns a new augmented view of the same images. With one
    seed, the nth view of a domain and strength at a step is the same for every method.
    """

    def __init__(
        self,
        view: Callable[[Domain, bool, int], Tensor],
        labels: Tensor,
        target_indices: Tensor,
        target_labels: Tensor | None,
        step: int,
        steps: int,
        follow: Callable[[Callable[[float], float]], float | Tensor] | None = None,
    ) -> None:
        self.labels = labels
        self.target_indices = target_indices
        self.steps = steps  # The stage's step count. Most methods have one stage.
        # Tensors that an update passes to later updates of the same step.
        self.memo: dict[str, Tensor] = {}
        self._create_view, self._step, self._evaluate_schedule = view, step, follow
        self._target_labels = target_labels
        self._view_counts: Counter[tuple[Domain, bool]] = Counter()

    def source(self, *, weak: bool = False) -> Tensor:
        return self._create_next_view(Domain.SOURCE, weak)

    def target(self, *, weak: bool = False) -> Tensor:
        return self._create_next_view(Domain.TARGET, weak)

    def scheduled(self, schedule: Callable[[float], float]) -> float | Tensor:
        """Return `schedule(progress)`, as a tensor if the step is replayed as a CUDA graph."""
        return (
            self._evaluate_schedule(schedule)
            if self._evaluate_schedule
            else schedule(self.progress)
        )

    @property
    def step(self) -> int:
        """The index of the step within the stage."""
        if self._evaluate_schedule:
            raise UserError(
                "A replayable method cannot read the step. Use batch.scheduled for a weight "
                "that changes, or remove `replayable = True`."
            )
        return self._step

    @property
    def progress(self) -> float:
        """The completed fraction of the stage, in [0, 1)."""
        return self.step / self.steps

    def round(self, rounds: int) -> int:
        """Divide the stage into `rounds` equal parts, and return the index of this step's part."""
        return self.step * rounds // self.steps

    def begins_round(self, rounds: int) -> bool:
        """Return whether this step is the first of one of the stage's `rounds` equal parts."""
        return self.round(rounds) != (self.step - 1) * rounds // self.steps

    @property
    def target_labels(self) -> Tensor:
        if self._target_labels is None:
            raise UserError('Target labels reach only a method with uses_target = "labels".')
        return self._target_labels

    def _create_next_view(self, domain: Domain, weak: bool) -> Tensor:
        view_index = self._view_counts[domain, weak]
        self._view_counts[domain, weak] += 1
        return self._create_view(domain, weak, view_index)
