"""The plugins of the runs that release 0.3.0 stored in results/. An edit would supersede those."""

import numpy as np

from uda_bench import Dataset, Layers, Pair, Split, register_backbone, register_pair


@register_backbone("tiny")
def build_tiny_network(blueprint):
    return Layers(blueprint).conv(4, 3, pool=True).flatten().classifier()


@register_pair("bars")
def create_bars_pair(store):
    def create_split(seed):
        labels = np.arange(30) % 3
        images = np.random.RandomState(seed).randint(0, 200, (30, 6, 6)).astype(np.uint8)
        images[np.arange(30), 2 * labels] += 55
        return Split(images, labels)

    source = Dataset("source", "abc", create_split(0))
    return Pair(source, Dataset("target", "abc", create_split(1), create_split(2)))
