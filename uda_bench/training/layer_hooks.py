"""State that the trainer attaches to the layers of any method."""

from torch import Tensor, nn

from uda_bench.nn import DomainWhitening, Network, cosine_rampup

WHITENING_RAMP_FRACTION = 0.5


class WhiteningRamp:
    """Fades in the whitening layers that replaced the batch norms of a pretrained network."""

    def __init__(self, method: nn.Module) -> None:
        layers = (layer for layer in method.modules() if isinstance(layer, DomainWhitening))
        self._strengths = [layer.strength for layer in layers if layer.strength is not None]

    def set_progress(self, progress: float) -> None:
        """Set their strength for the completed fraction `progress` of the run."""
        for strength in self._strengths:
            strength.fill_(cosine_rampup(progress, WHITENING_RAMP_FRACTION))


class ForwardImageCounter:
    """Counts the images that pass through the encoders of a method."""

    def __init__(self, method: nn.Module) -> None:
        self.count = 0

        def count_images(_encoder: nn.Module, inputs: tuple[Tensor]) -> None:
            self.count += len(inputs[0])

        networks = (module for module in method.modules() if isinstance(module, Network))
        for encoder in {network.encoder for network in networks}:
            encoder.register_forward_pre_hook(count_images)
