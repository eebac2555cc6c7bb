"""Layers and losses for domain adaptation. They work in any PyTorch model."""

from uda_bench.nn.adversarial import Discriminator, reverse_gradient
from uda_bench.nn.domain import Domain, DomainBatchNorm, DomainLayer, select_domain
from uda_bench.nn.generative import Decoder, ImageCritic, Translator
from uda_bench.nn.layers import Flatten, GlobalAveragePool, accelerate
from uda_bench.nn.losses import (
    certainty_weights,
    class_balance,
    consistency,
    entropy,
    min_entropy_consensus,
    pseudo_label_loss,
)
from uda_bench.nn.network import Network, Normalisation, Output
from uda_bench.nn.precision import MixedPrecision
from uda_bench.nn.pretrained import Pretrained, inherit
from uda_bench.nn.ramps import cosine_rampup, gaussian_rampup, sigmoid_rampup
from uda_bench.nn.statistics import estimate_statistics, evaluating, running_statistics
from uda_bench.nn.timm_models import load_timm
from uda_bench.nn.weight_average import WeightAverage
from uda_bench.nn.whitening import DomainWhitening

__all__ = [
    "Decoder",
    "Discriminator",
    "Domain",
    "DomainBatchNorm",
    "DomainLayer",
    "DomainWhitening",
    "Flatten",
    "GlobalAveragePool",
    "ImageCritic",
    "MixedPrecision",
    "Network",
    "Normalisation",
    "Output",
    "Pretrained",
    "Translator",
    "WeightAverage",
    "accelerate",
    "certainty_weights",
    "class_balance",
    "consistency",
    "cosine_rampup",
    "entropy",
    "estimate_statistics",
    "evaluating",
    "gaussian_rampup",
    "inherit",
    "load_timm",
    "min_entropy_consensus",
    "pseudo_label_loss",
    "reverse_gradient",
    "running_statistics",
    "select_domain",
    "sigmoid_rampup",
]
