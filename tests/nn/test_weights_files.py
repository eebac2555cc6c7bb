"""`load_timm` finds a model's state dict in any checkpoint layout, and refuses mismatches."""

import argparse
import pickle
from functools import cache
from pathlib import Path

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from uda_bench import UserError
from uda_bench.nn import Pretrained, load_timm
from uda_bench.nn.state_dicts import find_state_dict, find_surplus_keys


@cache
def create_state_dict(name="test_resnet", seed=0, **model_arguments):
    """Return random weights in which, as after training, no tensor has its initial value."""
    generator = torch.Generator().manual_seed(seed)
    return {
        key: torch.rand(tensor.shape, generator=generator) if tensor.is_floating_point() else tensor
        for key, tensor in timm.create_model(name, **model_arguments).state_dict().items()
    }


def add_prefix(prefix, state_dict):
    return {prefix + key: tensor for key, tensor in state_dict.items()}


def load_checkpoint(checkpoint, name="test_resnet", image_size=(160, 160)):
    torch.save(checkpoint, "checkpoint.pth")
    return load_timm(name, image_size, "checkpoint.pth")


def assert_state_loaded(model, expected):
    actual = model.state_dict()
    assert [key for key in actual if not torch.equal(actual[key], expected[key])] == []


# Each maps the expected weights, and different weights of the same model, to a checkpoint.
LAYOUTS = {
    "plain": lambda expected, _: expected,
    "lightning": lambda expected, _: {"state_dict": add_prefix("net.backbone.", expected)},
    "compiled": lambda expected, _: add_prefix("_orig_mod.module.encoder.", expected),
    "nested": lambda expected, _: {"run": {0: [add_prefix("trunk.", expected)]}},
    "with training state": lambda expected, _: {
        "model": "resnet",
        "args": argparse.Namespace(lr=0.1),
        "optimizer_state_dict": {"state": {0: {"exp_avg": torch.zeros(3)}}},
        "model_state_dict": expected,
    },
    "with projection head": lambda expected, _: (
        add_prefix("backbone.", expected) | {"projector.0.weight": torch.zeros(2, 2)}
    ),
    "moco": lambda expected, different: {
        "state_dict": add_prefix("module.encoder_k.", different)
        | add_prefix("module.encoder_q.", expected | {"fc.0.weight": torch.zeros(2, 2)})
        | {"module.queue": torch.zeros(4, 4)}
    },
    "timm with ema": lambda expected, different: {
        "state_dict": different,
        "state_dict_ema": expected,
    },
    "equal copies": lambda expected, _: {"best": expected, "last": dict(expected)},
    "beside an incomplete copy": lambda expected, different: {
        "partial": dict(list(different.items())[1:]),
        "full": expected,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_loads_the_same_weights_and_leaves_the_same_rng_state(layout):
    expected = create_state_dict()
    checkpoint = LAYOUTS[layout](expected, create_state_dict(seed=1))
    torch.manual_seed(0)
    model = load_checkpoint(checkpoint)
    rng_state = torch.get_rng_state()
    assert_state_loaded(model, expected)
    assert Pretrained(model, (), ()).revision is None
    torch.manual_seed(0)
    load_timm("test_resnet", (160, 160), pretrained=False)
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize("file_name", ["weights.safetensors", "no-suffix"])
def test_prefixed_safetensors_file_loads(file_name):
    save_file(add_prefix("model.", create_state_dict()), file_name)
    assert_state_loaded(load_timm("test_resnet", (160, 160), file_name), create_state_dict())


def test_prefixed_transformer_is_resampled_to_the_image_size():
    expected = create_state_dict("test_vit")
    model = load_checkpoint({"teacher": add_prefix("backbone.", expected)}, "test_vit", (64, 64))
    assert model.pos_embed.shape[1] == 1 + (64 // 16) ** 2
    assert torch.equal(model.cls_token, expected["cls_token"])


def test_cyclic_checkpoint_loads():
    checkpoint = {"weights": create_state_dict(), "history": []}
    checkpoint["history"].append(checkpoint["history"])
    assert_state_loaded(load_checkpoint(checkpoint), create_state_dict())


def test_two_different_state_dicts_are_refused_with_their_prefixes():
    checkpoint = {"student": create_state_dict(), "teacher": create_state_dict(seed=1)}
    with pytest.raises(UserError, match=r"2 different state dicts.*'student\.', 'teacher\.'"):
        load_checkpoint(checkpoint)


def test_other_architecture_is_refused_briefly_with_expected_and_found_keys(caplog):
    with pytest.raises(UserError, match=r"expected 'conv1\.0\.weight'.*found 'cls_token'") as error:
        load_checkpoint(create_state_dict("test_vit"))
    assert len(str(error.value)) < 300
    assert caplog.text == ""


@pytest.mark.parametrize("key", ["layer2.0.conv1.weight", "bn1.bias", "bn1.running_var"])
def test_missing_tensor_is_refused(key):
    state_dict = dict(create_state_dict())
    del state_dict[key]
    with pytest.raises(UserError, match=f"expected '{key}'; found 'conv1"):
        load_checkpoint({"net": state_dict})


def test_wrong_shape_is_refused():
    with pytest.raises(UserError, match=r"size mismatch for bn1\.bias.*\[5\]"):
        load_checkpoint({"net": create_state_dict() | {"bn1.bias": torch.zeros(5)}})


def test_deeper_model_is_refused():
    with pytest.raises(UserError, match=r"deeper model: found unexpected 'layer2\.1\.conv1"):
        load_checkpoint(create_state_dict(layers=(1, 2, 1, 1)))


def test_renumbered_blocks_and_unrelated_heads_are_not_surplus():
    keys = ["layers.0.downsample.weight", "decoder.0.weight"]
    assert find_surplus_keys(keys, ["layers.1.downsample.weight"]) == []


def test_checkpoint_without_tensors_is_refused():
    with pytest.raises(UserError, match="found no tensor"):
        load_checkpoint({"epoch": 3})


def test_pickle_that_would_run_code_is_refused():
    class FileCreator:
        def __reduce__(self):
            return Path("marker").touch, ()

    torch.save({"net": {"conv1.weight": FileCreator()}}, "checkpoint.pth")
    Path("plain.pkl").write_bytes(pickle.dumps(FileCreator(), protocol=2))
    for file_name in ("checkpoint.pth", "plain.pkl"):
        with pytest.raises(UserError, match="could run code"):
            load_timm("test_resnet", (160, 160), file_name)
    assert not Path("marker").exists()


@given(st.lists(st.sampled_from(["model", "0", "conv", "weight", "block", "é"]), max_size=4))
def test_any_prefix_is_removed(segments):
    # Some keys are suffixes of others, as in a ResNet.
    keys = ["conv.weight", "block.conv.weight", "block.0.conv.weight"]
    expected = {key: torch.tensor(index) for index, key in enumerate(keys)}
    prefix = "".join(f"{segment}." for segment in segments)
    assert find_state_dict(add_prefix(prefix, expected), keys) == expected
