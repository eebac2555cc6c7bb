"""Fixed plugins to pair with the component under test, so that no other version affects it."""

from contextlib import contextmanager

import torch
from torch.nn.functional import cross_entropy

import uda_bench
from uda_bench import Domain, Layers, Method, Scheme
from uda_bench.plugins.registry import REGISTRIES

PROBE = "probe"


class ProbeMethod(Method):
    def losses(self, batch):
        logits = self.network(batch.source(), Domain.SOURCE).logits
        return {"classification": cross_entropy(logits, batch.labels)}


def build_probe_network(blueprint):
    layers = Layers(blueprint).conv(16, 3, pool=True).conv(16, 3, pool=True)
    return layers.flatten().linear(64).dropout().linear(64).classifier()


def create_probe_scheme(pair):
    def add_noise(scale):
        return lambda images, generator: (
            images + scale * torch.rand(images.shape, generator=generator)
        )

    return Scheme([add_noise(1)], weak=[add_noise(0.1)])


def create_probe_optimizer(group):
    # Unlike Adam, SGD does not amplify rounding errors in gradients that are near 0.
    return torch.optim.SGD(group.parameters, group.learning_rate, group.momentum)


def compute_probe_multiplier(progress, settings):
    return 1 - progress / 2


@contextmanager
def register_probes():
    uda_bench.register_method(PROBE)(ProbeMethod)
    uda_bench.register_backbone(PROBE)(build_probe_network)
    uda_bench.register_augmentation(PROBE)(create_probe_scheme)
    uda_bench.register_optimizer(PROBE)(create_probe_optimizer)
    uda_bench.register_schedule(PROBE)(compute_probe_multiplier)
    try:
        yield
    finally:
        for registry in REGISTRIES.values():
            registry.unregister_module(__name__)
