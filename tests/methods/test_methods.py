"""The state, statistics and teachers of individual methods."""

import math
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from uda_bench import Batch, Domain, Output
from uda_bench.nn import DomainWhitening
from uda_bench.plugins.registry import METHODS
from uda_bench.testing.contract import MethodFixture

STUDENT = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
CONFIDENT = torch.tensor([[0.98, 0.01, 0.01], [0.2, 0.7, 0.1]])
SECOND_VIEW = torch.tensor([[0.5, 0.4, 0.1], [0.2, 0.7, 0.1]])


class LogProbabilityNetwork(torch.nn.Module):
    """A network that treats its input as the probabilities to predict."""

    def forward(self, images, domain):
        return Output(images, images.log())


def compute_adaptation_loss(method, target_views, step=0, **options):
    factory, method = METHODS[method].factory, MethodFixture(method).create_trainer().method
    method.options = factory.Options(**options)  # The paper's defaults, not the protocol's.
    method.network = method.teacher = LogProbabilityNetwork()

    def get_view(domain, weak, number):
        return target_views[number] if domain is Domain.TARGET else STUDENT

    terms = method.losses(Batch(get_view, torch.tensor([0, 2]), torch.arange(2), None, step, 3000))
    assert terms.pop("classification") == pytest.approx(-math.log(0.7 * 0.6) / 2)
    return sum(terms.values())


def create_consensus_teacher(**options):
    return MethodFixture("consensus-teacher", options).create_trainer().method


def compute_consensus_losses(teacher, step, **options):
    method = create_consensus_teacher(**options)
    method.network = method.teacher = LogProbabilityNetwork()

    def get_view(domain, weak, _):
        return teacher if weak and domain is Domain.TARGET else STUDENT

    return method.losses(Batch(get_view, torch.tensor([0, 2]), None, None, step, 3000))


@pytest.mark.parametrize(("step", "ramp"), [(0, 0), (600, 0.5), (1500, 1)])
def test_consensus_teacher_loss(step, ramp):
    # The running confidence starts at a third, so both labels pass the threshold.
    terms = compute_consensus_losses(CONFIDENT[[0, 0]], step)
    assert terms["classification"] == pytest.approx(-math.log(0.7 * 0.6) / 2)
    assert terms["pseudo-labels"] == pytest.approx(-ramp * math.log(0.7 * 0.1), abs=1e-5)


@pytest.mark.parametrize(("vote", "second"), [(0, 0.1), (0.5, 0.6)])
def test_student_logits_override_a_low_confidence_teacher(vote, second):
    terms = compute_consensus_losses(
        torch.tensor([[0.4, 0.3, 0.3]] * 2), 2000, vote=vote, threshold=0
    )
    assert terms["pseudo-labels"] == pytest.approx(-math.log(0.7 * second))


def test_consensus_teacher_averages_views_per_image():
    method, requested_views = MethodFixture("consensus-teacher").create_trainer().method, []
    method.options = replace(method.options, vote=1, threshold=0)
    method.network = method.teacher = LogProbabilityNetwork()

    def get_view(domain, weak, number):
        requested_views.append((domain.name, weak))
        return CONFIDENT if number else STUDENT

    terms = method.losses(Batch(get_view, torch.tensor([0, 2]), None, None, 2000, 3000))
    # The second image's views prefer classes 2 and 1, and together class 1.
    assert terms["pseudo-labels"] == pytest.approx(-math.log(0.7 * 0.3 * 0.98 * 0.7) / 2)
    assert len(requested_views) == 5
    assert {("SOURCE", True), ("TARGET", True)} < set(requested_views)


def test_consensus_teacher_buffers_are_a_moving_average_of_the_student():
    trainer = MethodFixture("consensus-teacher").create_trainer()
    before = [tensor.clone() for tensor in trainer.method.teacher.buffers()]
    trainer.run_step()
    after = zip(trainer.method.teacher.buffers(), trainer.method.network.buffers(), strict=True)
    for old, (teacher, student) in zip(before, after, strict=True):
        torch.testing.assert_close(teacher, 0.98 * old + 0.02 * student)


def create_imbalanced_method(disagreement, **options):
    method = create_consensus_teacher(**options)
    method.shares.copy_(torch.tensor([0.5, 0.5, 0]))
    method.disagreement.fill_(disagreement)
    return method


def test_consensus_teacher_boosts_a_rare_class_and_masks_low_confidence():
    logits = CONFIDENT.log()
    assert create_imbalanced_method(1).compute_pseudo_labels(logits, logits[None])[0].tolist() == [
        0,
        2,
    ]
    method = create_imbalanced_method(0)
    method.confidence.fill_(1)
    labels_and_mask = method.compute_pseudo_labels(logits, logits[None])
    assert [tensor.tolist() for tensor in labels_and_mask] == [[0, 1], [True, False]]


@pytest.mark.parametrize(
    ("disagreement", "doubt", "strength"),
    [(1, 0.15, 1), (0.15, 0.15, 1), (0.03, 0.15, 0.2), (0, 0.15, 0), (0, 0, 1)],
)
def test_logit_adjustment_is_bounded_and_decreases_with_disagreement(disagreement, doubt, strength):
    common, _, absent = create_imbalanced_method(
        disagreement, doubt=doubt
    ).compute_logit_adjustment()
    assert absent - common == pytest.approx(strength * math.log(16), abs=1e-3)


def test_consensus_teacher_counts_each_view_that_disagrees():
    method, logits = create_imbalanced_method(0), CONFIDENT.log()
    method.compute_pseudo_labels(logits, torch.stack([logits, logits[[0, 0]]]))
    assert method.disagreement == pytest.approx(0.02 / 4)


def test_se_loss():
    views = STUDENT, CONFIDENT
    assert compute_adaptation_loss("se", views, class_balance=0.005) == pytest.approx(
        0.0758274, abs=1e-7
    )
    assert compute_adaptation_loss("se", views) == pytest.approx(3 * 0.0204333, abs=1e-6)
    assert compute_adaptation_loss("se", (STUDENT, SECOND_VIEW), class_balance=0.005) == 0


@pytest.mark.parametrize(("step", "ramp"), [(0, -5), (9, -5), (400, -1.25), (800, 0)])
def test_se_rampup_replaces_the_mask_and_changes_once_an_epoch(step, ramp):
    unmasked = (STUDENT - SECOND_VIEW).square().mean() + 0.005 * 1.936990
    loss = compute_adaptation_loss(
        "se", (STUDENT, SECOND_VIEW), step, rampup=80, class_balance=0.005
    )
    assert loss == pytest.approx(3 * math.exp(ramp) * float(unmasked), rel=1e-5)


@pytest.mark.parametrize(
    ("method", "expected_loss"),
    [("dwt", 0.849882), ("dwt-mec", 0.652617), ("dwt-mec-mt", 0.652617)],
)
def test_dwt_losses(method, expected_loss):
    assert compute_adaptation_loss(method, (STUDENT, SECOND_VIEW)) == pytest.approx(
        0.1 * expected_loss, abs=1e-6
    )


def test_dwt_whitens_after_every_convolution():
    modules = [*MethodFixture("dwt").create_trainer(backbone="dann").method.modules()]
    assert [module.group_size for module in modules if isinstance(module, DomainWhitening)] == [
        4,
        4,
    ]


@pytest.mark.parametrize("method", ["se", "dwt-mec-mt"])
def test_teacher_is_a_weight_average_with_target_statistics_and_predicts(method):
    trainer = MethodFixture(method).create_trainer()
    method, before = trainer.method, deepcopy(trainer.method.network)
    trainer.run_step()
    teacher = method.teacher.model
    for old, new, mean in zip(
        *(network.parameters() for network in (before, method.network, teacher)), strict=True
    ):
        assert_close(mean, 0.99 * old + 0.01 * new)
    for old, new in zip(before.buffers(), teacher.buffers(), strict=True):
        assert torch.equal(old[Domain.SOURCE], new[Domain.SOURCE])
        assert not torch.equal(old[Domain.TARGET], new[Domain.TARGET])
    images = torch.randn(2, 1, 16, 16)
    assert_close(method.eval().predict(images, Domain.TARGET), teacher(images, Domain.TARGET))


@pytest.mark.parametrize("method", ["source-only", "target-only"])
def test_supervised_baselines_learn_the_toy_task(method):
    trainer = MethodFixture(method).create_trainer(steps=60)
    for _ in range(60):
        trainer.run_step()
    test = trainer.subsets.target_test
    images = trainer.create_loader(test)[torch.arange(len(test))]
    logits = trainer.method.eval().predict(images, Domain.TARGET).logits
    assert cross_entropy(logits, torch.tensor(test.labels)) < 0.3


def test_adabn_has_exact_target_statistics_and_source_only_weights():
    trainer, baseline = (
        MethodFixture(name).create_trainer(steps=4) for name in ("adabn", "source-only")
    )
    for _ in range(4):
        trainer.run_step()
        baseline.run_step()
    assert all(
        map(torch.equal, trainer.method.parameters(), baseline.method.parameters(), strict=True)
    )
    convolution, norm = trainer.method.network.encoder[:2]
    outputs = convolution(trainer.create_loader(trainer.subsets.target_train)[torch.arange(64)])
    assert_close(norm.running_mean[Domain.TARGET], outputs.mean((0, 2, 3)))
    assert_close(norm.running_variance[Domain.TARGET], outputs.var((0, 2, 3)))


def test_autodial_normalizes_by_a_mixture_with_a_clipped_weight():
    method = MethodFixture("autodial").create_trainer().method
    layer = method.network.encoder[1]
    layer.own_share.data.fill_(0.7)
    source, target = torch.randn(4, 16, 3, 3), 2 * torch.randn(4, 16, 3, 3) + 1

    def compute_mixture_mean(domain_features, opposite_features):
        return 0.7 * domain_features.mean((0, 2, 3), keepdim=True) + 0.3 * opposite_features.mean(
            (0, 2, 3), keepdim=True
        )

    def normalize_by_mixture(domain_features, opposite_features):
        mean = compute_mixture_mean(domain_features, opposite_features)
        return (domain_features - mean) / (
            compute_mixture_mean((domain_features - mean) ** 2, (opposite_features - mean) ** 2)
            + 1e-5
        ).sqrt()

    layer.momentum, layer.domain = 1, Domain.TARGET
    expected = torch.cat(
        [normalize_by_mixture(source, target), normalize_by_mixture(target, source)]
    )
    assert_close(layer(torch.cat([source, target])), expected)
    assert_close(layer.eval()(target), expected[4:])
    for unclipped, clipped in (0.2, 0.5), (1.3, 1):
        layer.own_share.data.fill_(unclipped)
        with torch.no_grad():
            method.after_step()
        assert layer.own_share == clipped


def test_vat_passes_do_not_update_running_statistics():
    vada, baseline = (MethodFixture(name).create_trainer() for name in ("vada", "entropy"))
    vada.run_step()
    baseline.run_step()
    assert_close(*(trainer.method.network.encoder[1].running_mean for trainer in (vada, baseline)))
