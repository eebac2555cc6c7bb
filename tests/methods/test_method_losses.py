"""Each method's losses match its paper's formulas, implemented in NumPy and SciPy."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from scipy.stats import entropy
from torch import nn
from torch.testing import assert_close

from uda_bench import Batch, Domain, Network, Setup
from uda_bench.nn import Flatten
from uda_bench.plugins.options import parse_options
from uda_bench.plugins.registry import METHODS

SOURCE, TARGET = Domain
CLASSES, BATCH_SIZE, SHAPE = 3, 6, (1, 2, 2)
LABELS = np.array([0, 2, 1, 0, 0, 2])
ROW_INDICES = np.arange(BATCH_SIZE)


def create_view(domain, weak=False, number=0):
    """Return images as rows of four pixels. Views of one image differ by Gaussian noise."""
    images = 3 * np.random.default_rng(domain).normal(size=(BATCH_SIZE, 4))
    return images + np.random.default_rng([domain, weak, number, 1]).normal(size=(BATCH_SIZE, 4))


def to_images(rows):
    return torch.tensor(rows).view(-1, *SHAPE)


def build_method(name, classes=CLASSES, **options):
    """Build the method with its paper's options, on a backbone of two linear layers."""

    def build_network(_normalisation):
        encoder = nn.Sequential(Flatten(), nn.Linear(4, 5))
        return Network(encoder, nn.Sequential(nn.Linear(5, classes)), width=5)

    def target_batches():
        yield torch.arange(BATCH_SIZE).flip(0), to_images(create_view(TARGET, number=9)).flip(0)

    torch.manual_seed(3)
    factory = METHODS[name].factory
    options = parse_options(name, factory, options)
    return factory(Setup(options, classes, SHAPE, BATCH_SIZE, build_network, target_batches))


@pytest.fixture(autouse=True)
def float64_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def create_batch(step=0, steps=100):
    labels, indices = torch.tensor(LABELS), torch.arange(BATCH_SIZE)
    return Batch(
        lambda *view_key: to_images(create_view(*view_key)),
        labels,
        indices,
        labels.flip(0),
        step,
        steps,
    )


def compute_losses(method, step=0, stage=0):
    """Return the losses of every update in one step, without an optimizer step."""
    batch, losses = create_batch(step), {}
    for update in method.stages()[stage].updates:
        losses |= {name: loss.item() for name, loss in update.losses(batch).items()}
    return losses


def apply_mlp(module, rows):
    """Apply the Linear and ReLU layers of `module` in NumPy."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            rows = rows @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()
        elif isinstance(layer, nn.ReLU):
            rows = np.maximum(rows, 0)
    return rows


def predict_probabilities(module, rows):
    return softmax(apply_mlp(module, rows), axis=1)


def compute_nll(probabilities, labels=None):
    return -np.log(probabilities[ROW_INDICES, LABELS if labels is None else labels])


def compute_domain_losses(discriminator, source, target):
    is_source = expit(apply_mlp(discriminator, np.vstack([source, target])))[:, 0]
    return -np.log(np.r_[is_source[:BATCH_SIZE], 1 - is_source[BATCH_SIZE:]])


def compute_features(method):
    return [apply_mlp(method.network.encoder, create_view(domain)) for domain in Domain]


def compute_adaptation_losses(method, step=0):
    """Check the source cross-entropy, and return the remaining losses."""
    losses = compute_losses(method, step)
    source = predict_probabilities(method.network, create_view(SOURCE))
    assert losses.pop("classification") == approx(compute_nll(source).mean())
    return losses


@pytest.mark.parametrize("name", ["source-only", "adabn"])
def test_source_only_methods_have_no_adaptation_loss(name):
    assert compute_adaptation_losses(build_method(name)) == {}


def test_target_only_losses():
    method = build_method("target-only")
    expected = compute_nll(
        predict_probabilities(method.network, create_view(TARGET)), LABELS[::-1]
    ).mean()
    assert compute_losses(method) == approx({"classification": expected})


@pytest.mark.parametrize("name", ["entropy", "autodial"])
def test_entropy_losses(name):
    method = build_method(name)
    expected = entropy(predict_probabilities(method.network, create_view(TARGET)), axis=1).mean()
    assert compute_adaptation_losses(method) == approx({"entropy": 0.1 * expected})


def test_coral_losses():
    method = build_method("coral")
    source, target = (np.cov(apply_mlp(method.network, create_view(domain)).T) for domain in Domain)
    expected = np.linalg.norm(source - target) ** 2 / (4 * CLASSES**2)
    assert compute_adaptation_losses(method) == approx({"coral": 0.1 * expected})


def test_dan_losses():
    method = build_method("dan")
    source, target = compute_features(method)
    scale = cdist(*[np.vstack([source, target])] * 2, "sqeuclidean").mean()

    def compute_kernel(a, b):
        distances = cdist(a, b, "sqeuclidean")
        return sum(np.exp(-distances / (2 * 2.0**j * scale)) for j in range(-3, 2))

    off_diagonal = ~np.eye(BATCH_SIZE, dtype=bool)
    within = (
        compute_kernel(source, source)[off_diagonal].mean()
        + compute_kernel(target, target)[off_diagonal].mean()
    )
    assert compute_adaptation_losses(method) == approx(
        {"mmd": within - 2 * compute_kernel(source, target).mean()}
    )


def test_dann_losses():
    method = build_method("dann")
    expected = compute_domain_losses(method.discriminator, *compute_features(method)).mean()
    assert compute_adaptation_losses(method) == approx({"domain": expected})


@pytest.mark.parametrize("name", ["dann", "cdan"])
def test_gradient_reversal_scales_only_the_encoder_gradient(name, monkeypatch):
    method = build_method(name)
    weights = [method.network.encoder[1].weight, method.discriminator[0].weight]
    reversed_gradients = torch.autograd.grad(
        method.losses(create_batch(step=10))["domain"], weights
    )
    monkeypatch.setattr("uda_bench.methods.dann.reverse_gradient", lambda x, _: x)
    true_gradients = torch.autograd.grad(method.losses(create_batch(step=10))["domain"], weights)
    assert_close(reversed_gradients, (-math.tanh(0.5) * true_gradients[0], true_gradients[1]))


@pytest.mark.parametrize("classes", [CLASSES, 1000])
def test_cdan_losses(classes):
    method = build_method("cdan", classes)
    inputs, weights = [], []
    for domain, rows in zip(Domain, compute_features(method), strict=True):
        p = predict_probabilities(method.network, create_view(domain))
        if classes == CLASSES:
            inputs.append(np.array([np.kron(*pair) for pair in zip(p, rows, strict=True)]))
        else:
            projected_features = rows @ method.feature_projection.numpy()
            inputs.append(projected_features * (p @ method.class_projection.numpy()) / 32)
        certainty = 1 + np.exp(-entropy(p, axis=1))
        weights.extend(certainty / certainty.sum())
    expected = np.average(compute_domain_losses(method.discriminator, *inputs), weights=weights)
    assert compute_adaptation_losses(method) == approx({"domain": expected})


def test_adda_losses():
    method = build_method("adda")
    assert compute_adaptation_losses(method) == {}
    method.network.encoder[1].bias.data += 1
    source, _ = compute_features(method)
    method.stages()[1].start()
    method.network.encoder[1].bias.data += 1
    _, target = compute_features(method)
    fooling = -np.log(expit(apply_mlp(method.discriminator, target))).mean()
    domain = compute_domain_losses(method.discriminator, source, target).mean()
    assert compute_losses(method, stage=1) == approx({"fooling": fooling, "domain": domain})


def test_att_losses():
    method = build_method("att", rounds=10, threshold=0.5)
    method.heads[1][0].weight.data.lerp_(method.heads[0][0].weight.data, 0.7)
    source, target = compute_features(method)
    first, second = (head[0].weight.detach().numpy() for head in method.heads)
    source_losses = {
        "labellers": sum(
            compute_nll(predict_probabilities(head, source)).mean() for head in method.heads
        ),
        "similarity": 0.5 * np.abs(first @ second.T).sum(0).mean(),
    }
    assert compute_adaptation_losses(method, step=9) == approx(source_losses)

    weak = apply_mlp(method.network.encoder, create_view(TARGET, weak=True))
    p, q = (predict_probabilities(head, weak) for head in method.heads)
    labels, is_candidate = p.argmax(1), ROW_INDICES < 5
    mask = (labels == q.argmax(1)) & (np.maximum(p, q).max(1) > 0.5) & is_candidate
    assert 0 < mask.sum() < 5
    labeler_losses = sum(
        compute_nll(predict_probabilities(head, target), labels) for head in method.heads
    )
    target_head_loss = compute_nll(predict_probabilities(method.network.head, target), labels)[
        mask
    ].mean()
    target_losses = {
        "labellers on target": labeler_losses[mask].sum() / BATCH_SIZE,
        "target": target_head_loss,
    }
    assert compute_losses(method, step=50) == approx(source_losses | target_losses)


def test_ada_losses():
    method = build_method("ada")
    assert compute_adaptation_losses(method, step=3) == {}
    source, target = compute_features(method)
    similarity = source @ target.T / math.sqrt(5)
    source_to_target, target_to_source = softmax(similarity, axis=1), softmax(similarity.T, axis=1)
    round_trip_nll = -np.log(source_to_target @ target_to_source + 1e-8)
    walker = np.mean(
        [round_trip_nll[row, label == LABELS].mean() for row, label in enumerate(LABELS)]
    )
    visit = -np.log(source_to_target.mean(0) + 1e-8).mean()
    assert compute_adaptation_losses(method, step=4) == approx(
        {"walker": walker, "visit": 0.2 * visit}
    )


def create_linear_stub(inputs, outputs):
    """Return a linear replacement for a generator or a critic, which `apply_mlp` can evaluate."""
    shape = nn.Unflatten(1, SHAPE) if outputs == "image" else nn.Identity()
    return nn.Sequential(Flatten(), nn.Linear(inputs, 4 if outputs == "image" else outputs), shape)


def test_drcn_losses():
    method = build_method("drcn", balance=0.7)
    method.decoder = create_linear_stub(5, "image")
    torch.manual_seed(0)
    keep_mask = (torch.rand(BATCH_SIZE, 4) >= 0.5).numpy()
    decoded = apply_mlp(
        method.decoder, apply_mlp(method.network.encoder, create_view(TARGET) * keep_mask)
    )
    expected = {
        "classification": 0.7
        * compute_nll(predict_probabilities(method.network, create_view(SOURCE))).mean(),
        "reconstruction": 0.3 * np.mean((decoded - create_view(TARGET)) ** 2),
    }
    torch.manual_seed(0)
    assert compute_losses(method) == approx(expected)


def test_g2a_losses():
    method = build_method("g2a", noise=0)
    method.generator, method.critic = create_linear_stub(9, "image"), create_linear_stub(4, 4)

    def apply_critic(rows):
        scores = apply_mlp(method.critic, rows)
        return expit(scores[:, 0]), compute_nll(softmax(scores[:, 1:], axis=1)).mean()

    source, target = compute_features(method)
    real, real_class = apply_critic(create_view(SOURCE))
    fake, fake_class = apply_critic(apply_mlp(method.generator, np.c_[source, np.eye(4)[LABELS]]))
    fake_target, _ = apply_critic(
        apply_mlp(method.generator, np.c_[target, np.eye(4)[[3] * BATCH_SIZE]])
    )
    expected = {
        "source": 0.1 * fake_class,
        "target": -0.03 * np.log(fake_target).mean(),
        "critic": real_class - np.log(real * (1 - fake) * (1 - fake_target)).mean(),
        "generator": fake_class - np.log(fake).mean(),
    }
    assert compute_adaptation_losses(method) == approx(expected)


def test_sbada_gan_losses():
    method = build_method("sbada-gan")
    method.to_source, method.to_target = (create_linear_stub(4, "image") for _ in Domain)
    method.source_critic, method.target_critic = (create_linear_stub(4, 1) for _ in Domain)
    translated_source, translated_target = (
        apply_mlp(method.to_target, create_view(SOURCE)),
        apply_mlp(method.to_source, create_view(TARGET)),
    )
    fake_source, fake_target = (
        apply_mlp(method.source_critic, translated_target),
        apply_mlp(method.target_critic, translated_source),
    )
    real_source, real_target = (
        apply_mlp(method.source_critic, create_view(SOURCE)),
        apply_mlp(method.target_critic, create_view(TARGET)),
    )
    expected = {
        "classification": 10
        * compute_nll(predict_probabilities(method.network, create_view(SOURCE))).mean(),
        "translated": 10
        * compute_nll(predict_probabilities(method.target_network, translated_source)).mean(),
        "round trip": compute_nll(
            predict_probabilities(method.network, apply_mlp(method.to_source, translated_source))
        ).mean(),
        "realism": np.mean((fake_source - 1) ** 2 + (fake_target - 1) ** 2),
        "source critic": np.mean((real_source - 1) ** 2 + fake_source**2),
        "target critic": np.mean((real_target - 1) ** 2 + fake_target**2),
    }
    assert compute_losses(method, step=49) == approx(expected)
    translated = predict_probabilities(method.network, translated_target)
    self_label_losses = {"self-label": -np.log(translated.max(1)).mean()}
    assert compute_losses(method, step=50) == approx(expected | self_label_losses)
    ensemble = (
        method.predict(to_images(create_view(TARGET)), TARGET).logits.softmax(1).detach().numpy()
    )
    assert ensemble == approx(
        (translated + predict_probabilities(method.target_network, create_view(TARGET))) / 2
    )


def test_pi_model_losses():
    method = build_method("pi-model", rampup=0.4)
    first, second = (
        predict_probabilities(method.network, create_view(TARGET, number=n)) for n in (0, 1)
    )
    expected = 50 * math.exp(-1.25) * np.mean((first - second) ** 2)
    assert compute_adaptation_losses(method, step=20) == approx({"consistency": expected})


def test_temporal_ensembling_losses():
    method, history = build_method("temporal-ensembling"), []
    for visit in range(3):
        method.network.head[0].bias.data[0] += 1
        current = predict_probabilities(method.network, create_view(TARGET))
        past_mean = sum(0.4 * 0.6**age * p for age, p in enumerate(reversed(history)))
        expected = 50 * np.mean((current - past_mean / (1 - 0.6**visit)) ** 2) if visit else 0
        assert compute_adaptation_losses(method, step=50) == approx({"consistency": expected})
        history.append(current)


def test_temporal_ensembling_adds_target_passes_in_a_short_run():
    method = build_method("temporal-ensembling", rounds=200)
    current, unaugmented = (
        predict_probabilities(method.network, create_view(TARGET, number=n)) for n in (0, 9)
    )
    assert compute_adaptation_losses(method, step=50) == approx(
        {"consistency": 50 * np.mean((current - unaugmented) ** 2)}
    )


def test_mcd_losses():
    method = build_method("mcd")

    def predict_with_both_heads(*view_key):
        rows = apply_mlp(method.network.encoder, create_view(*view_key))
        return [
            predict_probabilities(head, rows) for head in (method.network.head, method.second_head)
        ]

    def compute_source_loss(number):
        return sum(compute_nll(p).mean() for p in predict_with_both_heads(SOURCE, False, number))

    def compute_discrepancy(number):
        return np.abs(np.subtract(*predict_with_both_heads(TARGET, False, number))).mean()

    heads, last = compute_source_loss(1) - compute_discrepancy(0), compute_discrepancy(4)
    assert compute_losses(method) == approx(
        {"classification": compute_source_loss(0), "heads": heads, "discrepancy": last}
    )


def test_mcc_losses():
    method = build_method("mcc")
    p = softmax(apply_mlp(method.network, create_view(TARGET)) / 2.5, axis=1)
    weights = 1 + np.exp(-entropy(p, axis=1))
    confusion = p.T @ np.diag(BATCH_SIZE * weights / weights.sum()) @ p
    confusion /= confusion.sum(1, keepdims=True)
    assert compute_adaptation_losses(method) == approx(
        {"confusion": (confusion.sum() - confusion.trace()) / 3}
    )


def compute_vat_loss(network, rows):
    """Return the VAT loss of a linear two-class network, whose adversarial direction is known."""
    weights = apply_mlp(network, np.eye(4)) - apply_mlp(network, np.zeros(4))
    direction = weights[:, 0] - weights[:, 1]
    direction *= 3.5 / np.linalg.norm(direction) * np.sign(direction.sum())
    return (
        -(
            predict_probabilities(network, rows)
            * np.log(predict_probabilities(network, rows + direction))
        )
        .sum(1)
        .mean()
    )


@pytest.mark.parametrize("name", ["vada", "dirt-t"])
def test_vada_losses(name, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)  # The probe determines the sign.
    monkeypatch.setitem(globals(), "LABELS", LABELS % 2)
    method = build_method(name, classes=2)
    source, target = compute_features(method)
    p = predict_probabilities(method.network, create_view(TARGET))
    cluster = 0.01 * (
        entropy(p, axis=1).mean() + compute_vat_loss(method.network, create_view(TARGET))
    )
    expected = {
        "confusion": 0.01 * compute_domain_losses(method.discriminator, target, source).mean(),
        "source": compute_vat_loss(method.network, create_view(SOURCE)),
        "target": cluster,
        "domain": compute_domain_losses(method.discriminator, source, target).mean(),
    }
    assert compute_adaptation_losses(method) == approx(expected)

    for step, refreshed in [(0, True), (6, False), (7, True)] if name == "dirt-t" else []:
        method.average.model.head[0].bias.data[0] += 1
        if refreshed:
            teacher = predict_probabilities(method.average, create_view(TARGET))
        teacher_loss = -0.01 * (teacher * np.log(p)).sum(1).mean()
        assert compute_losses(method, step, stage=1) == approx(
            {"target": cluster, "teacher": teacher_loss}
        )


def test_shot_losses():
    method = build_method("shot")
    smooth = 0.9 * np.eye(CLASSES)[LABELS] + 0.1 / CLASSES
    expected = (
        -(smooth * np.log(predict_probabilities(method.network, create_view(SOURCE)))).sum(1).mean()
    )
    assert compute_losses(method) == approx({"classification": expected})

    rows = np.c_[
        apply_mlp(method.network.encoder, create_view(TARGET, number=9)), np.ones(BATCH_SIZE)
    ]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    memberships = predict_probabilities(method.network, create_view(TARGET, number=9))
    labels = cdist(rows, memberships.T @ rows, "cosine").argmin(1)
    present = np.unique(labels)
    labels = present[cdist(rows, [rows[labels == k].mean(0) for k in present], "cosine").argmin(1)]
    p = predict_probabilities(method.network, create_view(TARGET))
    information = entropy(p, axis=1).mean() - entropy(p.mean(0))
    expected = {"information": information, "pseudo-labels": 0.1 * compute_nll(p, labels).mean()}
    assert compute_losses(method, stage=1) == approx(expected)


def test_fixmatch_losses():
    method = build_method("fixmatch", threshold=0.5)
    weak, strong = (
        predict_probabilities(method.network, create_view(TARGET, weak)) for weak in (True, False)
    )
    mask = weak.max(1) > 0.5
    assert 0 < mask.sum() < BATCH_SIZE
    expected = compute_nll(strong, weak.argmax(1))[mask].sum() / BATCH_SIZE
    assert compute_adaptation_losses(method) == approx({"pseudo-labels": expected})


def test_adamatch_losses():
    method = build_method("adamatch")
    method.recent_shares[:, TARGET] = torch.tensor([0.6, 0.3, 0.1])
    p = {
        (d, w): predict_probabilities(method.network, create_view(d, w))
        for d in Domain
        for w in (True, False)
    }
    source_distribution = (127 / 3 + p[SOURCE, True].mean(0)) / 128
    target_distribution = (127 * np.array([0.6, 0.3, 0.1]) + p[TARGET, True].mean(0)) / 128
    aligned = p[TARGET, True] * (source_distribution + 1e-6) / (target_distribution + 1e-6)
    aligned /= aligned.sum(1, keepdims=True)
    mask = aligned.max(1) >= 0.9 * p[SOURCE, True].max(1).mean()
    assert 0 < mask.sum() < BATCH_SIZE
    expected = {
        "classification": (compute_nll(p[SOURCE, True]) + compute_nll(p[SOURCE, False])).mean() / 2,
        "pseudo-labels": 0.5
        * compute_nll(p[TARGET, False], aligned.argmax(1))[mask].sum()
        / BATCH_SIZE,
    }
    assert compute_losses(method, step=25) == approx(expected)
