"""The contract between a method and the training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from uda_bench.nn import Domain, Network, Normalisation, Output, estimate_statistics
from uda_bench.plugins.batch import Batch
from uda_bench.plugins.hook_names import check_hook_names
from uda_bench.utils.errors import UserError

# The mean and the standard deviation of each input channel, for pixels from 0 to 1.
type ChannelStatistics = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class Setup:
    """A method's options, the properties of its task, and the factory of its backbones."""

    options: Any
    classes: int
    image_shape: tuple[int, int, int]  # Channels, height, width.
    target_size: int  # The exclusive upper bound of `Batch.target_indices`.
    # Builds the protocol's backbone. The nth call gives every method the same initial weights.
    build_network: Callable[[Normalisation], Network]
    # One shuffled epoch of unaugmented target training images, as (indices, images) batches.
    target_batches: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    class_names: tuple[str, ...] = ()  # In the order of the logits.
    # Returns the statistics that standardize a domain's images, or None if each uses its own.
    get_input_statistics: Callable[[Domain], ChannelStatistics | None] = lambda domain: None
    # One epoch of unaugmented source training images, as (images, labels) batches.
    source_batches: Callable[[], Iterator[tuple[Tensor, Tensor]]] = lambda: iter(())


@dataclass(frozen=True)
class OwnRate:
    """Overrides the peak learning rate and the momentum (Adam's beta 1) of `module`."""

    module: nn.Module
    learning_rate: float
    momentum: float | None = None


@dataclass(frozen=True)
class Update:
    """One optimizer step on the sum of `losses`, which changes only the parameters of `modules`.

    With `manual_backward`, `losses` computes the gradients itself and leaves them in the `grad`
    of each parameter. The terms that it returns are then only logged.
    """

    modules: Sequence[nn.Module | OwnRate]
    losses: Callable[[Batch], dict[str, Tensor]]
    manual_backward: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.modules, Sequence):
            raise UserError("An Update takes a list of modules: Update([self.network], losses).")


@dataclass(frozen=True)
class Stage:
    """Consecutive steps, each of which applies `updates` in order to one batch.

    The run's steps are divided among its stages in proportion to `share`. A stage first calls
    `start`, and has new optimizer state and a complete learning rate schedule.
    """

    updates: Sequence[Update]
    share: float = 1.0
    start: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.updates, Sequence):
            raise UserError("A Stage takes a list of updates: Stage([Update(...)]).")


class Method(nn.Module):
    """An algorithm that learns from labeled source images and unlabeled target images.

    Most methods define only `losses`. Keep all state that changes during training in parameters
    or buffers, because checkpoints store nothing else.
    """

    Options: ClassVar[type] = dataclass(frozen=True)(type("Options", (), {}))

    # "statistics": target images change buffers but no weight. "labels": an upper bound, not UDA.
    uses_target: ClassVar[Literal["nothing", "statistics", "images", "labels"]] = "images"
    # Whether the method needs two views of an image to differ.
    compares_views: ClassVar[bool] = False
    # Whether the method needs images, and so cannot train on an encoder's cached features.
    needs_pixels: ClassVar[bool] = False
    # Whether a step can be captured as a CUDA graph: every step of a stage runs the same
    # operations, changes state in place, and samples only from torch. It is not inherited.
    replayable: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.replayable = vars(cls).get("replayable", False)
        # Without the decorator, a subclass of Options would keep its parent's defaults.
        if "__dataclass_fields__" not in vars(cls.Options):
            cls.Options = dataclass(frozen=True)(cls.Options)

    def __init__(self, setup: Setup) -> None:
        # Not at class definition, where a base class's helper may not have a caller yet.
        check_hook_names(type(self), Method)
        super().__init__()
        self.setup = setup
        self.options = setup.options
        self.network = setup.build_network(self.normalisation())

    def normalisation(self) -> Normalisation:
        """Return the backbone's normalization layers. The default is per-domain batch norm."""
        return Normalisation()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return named, weighted loss terms. Their sum is minimized, and each is logged."""
        raise NotImplementedError(f"{type(self).__name__} defines neither losses nor stages")

    def stages(self) -> Sequence[Stage]:
        """Return the training stages. The default is one update of all parameters on `losses`."""
        return [Stage([Update([self], self.losses)])]

    def after_step(self) -> None:
        """Called without gradients after all the updates of a step."""

    def before_scoring(self) -> None:
        """Called without gradients at each checkpoint, before it is evaluated."""

    def predict(self, images: Tensor, domain: Domain) -> Output:
        """Return the output to evaluate. Called in evaluation mode, without gradients."""
        return self.network(images, domain)

    def estimate_target_statistics(self, batches: int | None = None) -> None:
        """Re-estimate the running target statistics of the layers that `predict` uses.

        `batches` limits the number of batches. The default is one epoch.
        """
        image_batches = (images for _, images in islice(self.setup.target_batches(), batches))
        estimate_statistics(self, image_batches, Domain.TARGET, self.predict)
