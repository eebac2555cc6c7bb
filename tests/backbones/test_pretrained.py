"""Pretrained backbones: normalization layers, frozen stages, training and export."""

import os
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

import uda_bench
from tests.support.exports import assert_exports_agree
from tests.support.pretrained import create_pretrained_weights
from uda_bench import Blueprint, Domain, Normalisation, UserError
from uda_bench.config.resolution import resolve_run_config
from uda_bench.nn import DomainBatchNorm, DomainWhitening, inherit
from uda_bench.plugins.registry import BACKBONES, METHODS

TEST_DATA_DIRECTORY = os.environ.get("UDA_BENCH_TEST_DATA")


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("layer", [DomainBatchNorm, DomainWhitening])
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_replacement_norms_initially_match_the_batch_norms(name, layer, training):
    original, file = create_pretrained_weights(name)
    original.reset_classifier(0)
    blueprint = Blueprint((3, 64, 64), 3, Normalisation(layer), name, weights=file)
    network, images = BACKBONES[f"timm:{name}"].factory(blueprint), torch.randn(6, 3, 64, 64)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    for domain in Domain:
        actual = network.train(training)(images, domain).features
        torch.testing.assert_close(actual, original.train(training)(images), atol=2e-3, rtol=2e-3)


@given(st.floats(0, 1), st.integers(0, 99))
def test_partial_whitening_matches_the_reference_value_and_gradient(strength, seed):
    torch.manual_seed(seed)
    layer = inherit(DomainWhitening(4), nn.BatchNorm2d(4)).double()
    layer.strength.fill_(strength)
    x = (torch.randn(12, 4) @ torch.randn(4, 4)).double().add(torch.randn(12, 4)).requires_grad_()
    mask = torch.full((4, 4), strength).double().fill_diagonal_(1)
    covariance = (1 - 1e-5) * x.T.cov(correction=0) * mask + 1e-5 * torch.eye(4)
    expected = (x - x.mean(0)) @ torch.linalg.cholesky(covariance).inverse().T
    torch.testing.assert_close(layer(x), expected, atol=1e-5, rtol=1e-5)
    assert torch.autograd.gradcheck(layer, x)


def test_frozen_stages_body_learning_rate_and_whitening_ramp(photos):
    record = photos(steps=1)
    before = load_file("test_resnet.safetensors")
    after = load_file(Path(record.run_dir, "chosen.safetensors"))

    def measure_change(name):
        return float((after[f"network.encoder.0.body.{name}"] - before[name]).abs().max())

    initial_learning_rate = 0.04 * record.settings.learning_rate  # Adam's first step size.
    assert measure_change("conv1.0.weight") == measure_change("layer1.0.conv1.weight") == 0
    assert measure_change("layer4.0.conv1.weight") == pytest.approx(
        0.1 * initial_learning_rate, rel=0.02
    )
    strengths = {name: value for name, value in after.items() if name.endswith("strength")}
    assert {float(value) for value in strengths.values()} == {1}
    assert not any("layer2" in name for name in strengths)


@pytest.mark.parametrize("method", METHODS.all())
def test_every_method_trains_on_a_pretrained_network(photos, method):
    precision = "bfloat16" if method in ("dwt-mec", "autodial") else "float32"
    record = photos(method, steps=2, batch_size=2, image_size=64, precision=precision)
    assert record.status == "finished", record.error


def test_photos_default_to_a_pretrained_network_without_flips(photos):
    [row] = uda_bench.compare(
        "se", source="source", target="target", seeds=1, dry_run=True
    ).itertuples()
    assert row.augment == "photo"
    config = resolve_run_config("se", "office31-amazon-webcam", "quick", 0, "float32", {}, {})
    assert (config.settings.backbone, config.settings.image_size) == ("timm:resnet18.tv_in1k", 128)
    assert (photos().mirror_safe, photos(mirror=True).mirror_safe) == (False, True)


def test_normalization_methods_refuse_a_backbone_without_batch_norm(photos):
    for method in ("se", "self-training-lda"):
        assert photos(method, name="test_vit").status == "finished"
    for method in ("dwt", "adabn", "autodial"):
        assert "Choose one with batch norm" in photos(method, name="test_vit").error


def test_unknown_name_and_mismatched_weights_are_refused_before_training(photos):
    with pytest.raises(UserError, match="refused as weights of test_resnet"):
        photos(weights=create_pretrained_weights("test_vit")[1])
    with pytest.raises(UserError, match="timm has no model 'resnet19'"):
        photos(name="resnet19", weights=None)
    assert not Path("results").exists()


def test_changed_weights_file_retrains_and_evaluation_does_not_need_it(photos):
    original_record = photos()
    weights = load_file("test_resnet.safetensors")
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1}, "test_resnet.safetensors")
    assert (
        photos(weights="test_resnet.safetensors").weights_sha256 != original_record.weights_sha256
    )
    Path("test_resnet.safetensors").unlink()
    assert uda_bench.evaluate(original_record.run_dir) == original_record.accuracy


def test_a_cropping_pretrained_run_exports(photos):
    assert_exports_agree(photos("dwt", protocol="french2018", steps=2), size=(150, 110))


@pytest.mark.real_data
def test_real_resnet_preserves_its_features_and_learns_real_photos(run):
    name, images = "resnet18.tv_in1k", torch.randn(2, 3, 64, 64)
    blueprint = Blueprint((3, 64, 64), 3, Normalisation(DomainWhitening), name)
    network = BACKBONES[f"timm:{name}"].factory(blueprint).eval()
    cached_file = hf_hub_download(f"timm/{name}", "model.safetensors", local_files_only=True)
    original = timm.create_model(name, checkpoint_path=cached_file).eval()
    original.reset_classifier(0)
    actual = network(images, Domain.TARGET).features
    torch.testing.assert_close(actual, original(images), atol=2e-3, rtol=2e-3)

    directories = {
        "source": Path(TEST_DATA_DIRECTORY, "photos/amazon"),
        "target": Path(TEST_DATA_DIRECTORY, "photos/webcam"),
    }
    record = run("adabn", None, steps=40, batch_size=16, **directories)
    assert record.settings.backbone == f"timm:{name}"
    assert record.checkpoints[-1].target_train_accuracy > 50
