"""Evaluate a method during training. Only this module compares predictions with target labels."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uda_bench.augment import Warp
from uda_bench.data.dataset import Indices
from uda_bench.data.loader import ImageLoader
from uda_bench.nn import Domain, Output, evaluating
from uda_bench.plugins.method import Method
from uda_bench.plugins.registry import VALIDATORS
from uda_bench.runs.record import EvaluationResult
from uda_bench.selection.validators import Evidence
from uda_bench.training.trainer import Trainer
from uda_bench.utils.errors import UserError
from uda_bench.utils.rng import create_generator, seed_global_rngs

type Probabilities = NDArray[np.float32]
type Features = NDArray[np.float32]

# The size of the feature embedding that is stored for the report, per domain.
EMBEDDING_IMAGE_COUNT, EMBEDDING_DIMENSIONS = 400, 24


class DivergenceError(ArithmeticError):
    """A loss or a prediction is infinite or NaN."""


class SamplePrediction(NamedTuple):
    probabilities: Probabilities
    features: Features


def predict_sample(method: Method, loader: ImageLoader, domain: Domain) -> SamplePrediction:
    """Predict a sample that is small enough for its features to fit in memory."""
    with evaluating(method):
        outputs = [_predict_batch(method, images, domain) for _, images in loader.iterate_batches()]
    features = torch.cat([output.features for output in outputs]).flatten(1).float()
    logits = torch.cat([output.logits for output in outputs])
    return SamplePrediction(_to_finite_array(logits.float().softmax(1)), features.cpu().numpy())


def predict_target(
    method: Method,
    loader: ImageLoader,
    views: int,
    mirror: bool,
    advance: Callable[[int], None] = lambda _: None,
) -> Probabilities:
    """Return the class probabilities of target images, calling `advance` with each batch size.

    If `views` > 1, average over random crops, scales and, with `mirror`, flips (French et al.).
    """
    warp, batches = Warp(zoom=math.log(4 / 3), flip=mirror, reflect=True), []
    with evaluating(method):
        for batch_index, indices in enumerate(loader.split_indices()):
            pixels = loader.get_pixels(indices)
            generator = create_generator(indices.device, "test", batch_index)
            inputs = (
                warp(loader.preprocessor(pixels, generator), generator)
                if views > 1
                else loader.preprocessor(pixels)
                for _ in range(views)
            )
            logits = [_predict_batch(method, images, Domain.TARGET).logits for images in inputs]
            batches.append(torch.stack(logits).float().softmax(2).mean(0))
            advance(len(indices))
    return _to_finite_array(torch.cat(batches))


def compute_accuracy(
    probabilities: Probabilities, labels: Indices | None, per_class: bool
) -> float | None:
    """Return the accuracy in percent, or None without `labels`.

    With `per_class`, it is the mean of the accuracies of the classes that occur. A label that has
    no column in `probabilities` counts as an error.
    """
    if labels is None:
        return None
    correct = probabilities.argmax(1) == labels
    if not per_class:
        return 100 * int(correct.sum()) / len(labels)
    counts = np.bincount(labels)
    return 100 * float(np.mean(np.bincount(labels, correct)[counts > 0] / counts[counts > 0]))


class Evaluator:
    """Evaluates the current weights of a trainer's method."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, subsets = trainer, trainer.subsets
        self._source_loader = trainer.create_loader(subsets.source_validation)
        self._sample_loader = trainer.create_loader(subsets.target_sample)
        test = subsets.target_test
        self._test_loader = trainer.create_loader(test) if test else None

    def evaluate_test_split(self) -> tuple[Probabilities | None, float | None]:
        """Return the probabilities and the accuracy on the target's test split, if it has one."""
        trainer, pair = self._trainer, self._trainer.pair
        if not (self._test_loader and (subset := trainer.subsets.target_test)):
            return None, None
        seed_global_rngs(trainer.device, trainer.config.seed, "test")
        views = trainer.config.settings.test_views
        probabilities = predict_target(trainer.method, self._test_loader, views, pair.mirror_safe)
        return probabilities, compute_accuracy(probabilities, subset.labels, pair.per_class)

    def evaluate_checkpoint(
        self, train_seconds: float
    ) -> tuple[EvaluationResult, dict[str, NDArray[Any]]]:
        """Return the metrics for the record, and the arrays for the predictions file."""
        trainer, subsets, pair = self._trainer, self._trainer.subsets, self._trainer.pair
        seed_global_rngs(trainer.device, trainer.config.seed, "validation")
        source = predict_sample(trainer.method, self._source_loader, Domain.SOURCE)
        target = predict_sample(trainer.method, self._sample_loader, Domain.TARGET)
        test_probabilities, test_accuracy = self.evaluate_test_split()

        source_labels = subsets.source_validation.labels
        target_labels = subsets.target_sample.labels
        assert source_labels is not None
        class_counts = np.bincount(target.probabilities.argmax(1), minlength=len(pair.classes))
        result = EvaluationResult(
            step=trainer.step,
            train_seconds=train_seconds,
            images_forward=trainer.images_forward,
            losses=trainer.take_mean_losses(),
            scores=self._compute_scores(source.probabilities, source_labels, target),
            class_shares=(class_counts / class_counts.sum()).round(4).tolist(),
            target_train_accuracy=compute_accuracy(
                target.probabilities, target_labels, pair.per_class
            ),
            accuracy=test_accuracy,
        )
        embedded = slice(None, None, math.ceil(len(source_labels) / EMBEDDING_IMAGE_COUNT))
        arrays = {
            "sample_rows": subsets.target_sample.rows,
            "sample_probabilities": target.probabilities.astype(np.float16),
            "sample_labels": target_labels,
            "test_classes": None if test_probabilities is None else test_probabilities.argmax(1),
            "test_labels": subsets.target_test.labels if subsets.target_test else None,
            "embedding": _compute_embedding(
                source.features[embedded], target.features[:EMBEDDING_IMAGE_COUNT]
            ),
            "embedding_source_labels": source_labels[embedded],
        }
        return result, {name: array for name, array in arrays.items() if array is not None}

    def _compute_scores(
        self, source_probabilities: Probabilities, source_labels: Indices, target: SamplePrediction
    ) -> dict[str, float | None]:
        """Return the score of each validator, or None where it is not finite."""
        validators = VALIDATORS.all()
        if self._trainer.config.settings.source_validation == "none":
            # These source images are trained on, so they serve only for the embedding.
            source_probabilities, source_labels = source_probabilities[:0], source_labels[:0]
            del validators["source-val"]
        evidence = Evidence(self._trainer.step, source_probabilities, source_labels, *target)
        scores = {name: float(plugin.factory(evidence)) for name, plugin in validators.items()}
        return {name: score if math.isfinite(score) else None for name, score in scores.items()}


def _predict_batch(method: Method, images: Tensor, domain: Domain) -> Output:
    output = method.predict(images, domain)
    if not isinstance(output, Output):
        raise UserError(
            "predict must return Output(features, logits), as self.network does, "
            f"got {type(output).__name__}."
        )
    return output


def _to_finite_array(probabilities: Tensor) -> Probabilities:
    if not probabilities.isfinite().all():
        raise DivergenceError("the predictions are not finite")
    return probabilities.cpu().numpy()


def _compute_embedding(source: Features, target: Features) -> NDArray[Any] | None:
    """Return the principal components of the L2-normalized features, source rows first."""
    if source.shape[1] != target.shape[1]:
        return None
    features = torch.from_numpy(np.concatenate([source, target])).nan_to_num()
    features = torch.nn.functional.normalize(features)
    rank = min(EMBEDDING_DIMENSIONS, *features.shape)
    left_vectors, singular_values, _ = torch.pca_lowrank(features, rank)
    return (left_vectors * singular_values).half().numpy()
