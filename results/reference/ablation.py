"""Ablations of consensus-teacher that no option selects, and a pair with an imbalanced target."""

import numpy as np
from torch import Tensor
from uda_bench.methods.consensus_teacher import ConsensusTeacher

from uda_bench import (
    Batch,
    Dataset,
    DataStore,
    Normalisation,
    Pair,
    Split,
    register_method,
    register_pair,
)
from uda_bench.nn import DomainWhitening

# By digit. They differ from the class distribution on which the method was developed.
KEEP_PROBABILITIES = np.array([0.05, 1, 0.1, 0.5, 0.03, 0.2, 0.3, 1, 0, 0.1])


@register_pair("usps-uneven")
def load_usps_uneven(store: DataStore) -> Pair:
    """USPS to an MNIST with no eights, and some digits 30 times as common as others."""

    def subsample_split(split: Split) -> Split:
        keep_mask = np.random.RandomState(0).rand(len(split)) < KEEP_PROBABILITIES[split.labels]
        return Split(split.images[split.rows[keep_mask]], split.labels[keep_mask])

    mnist = store.load("mnist")
    uneven = Dataset(
        "uneven",
        mnist.classes,
        subsample_split(mnist.train),
        subsample_split(mnist.test),
        padded=True,
    )
    return Pair(store.load("usps"), uneven)


@register_method("with-whitening")
class WithWhitening(ConsensusTeacher):
    """Replace per-domain batch norm by the whitening of Roy et al. (2019)."""

    def normalisation(self) -> Normalisation:
        return Normalisation(DomainWhitening)


@register_method("without-weak-source")
class WithoutWeakSource(ConsensusTeacher):
    """Use strong augmentation for both source views."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        get_source_view = batch.source
        batch.source = lambda weak=False: get_source_view()
        return super().losses(batch)
