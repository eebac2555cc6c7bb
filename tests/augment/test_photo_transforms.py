"""The transforms for photos."""

import math

import pytest
import torch
from torch import nn

from uda_bench.augment import Tint, Warp
from uda_bench.augment.transforms import warp_images
from uda_bench.data.loader import crop_images


def test_reflection_does_not_repeat_the_edge_pixel():
    images = torch.randn(1, 1, 5, 7)
    shifted = warp_images(images, torch.eye(2)[None], torch.tensor([[2.0, 0.0]]), reflect=True)
    expected = nn.functional.pad(images, (2, 0, 0, 0), "reflect")[..., :7]
    torch.testing.assert_close(shifted, expected, atol=1e-5, rtol=0)


def test_rotation_has_the_stated_deviation():
    ramp = torch.arange(21.0).expand(4000, 1, 21, 21)
    rotated = Warp(rotation=0.2)(ramp, torch.Generator().manual_seed(0))[:, 0]
    angles = torch.atan2(
        rotated[:, 11, 10] - rotated[:, 10, 10], rotated[:, 10, 11] - rotated[:, 10, 10]
    )
    assert float(angles.std()) == pytest.approx(0.2, rel=0.05)


def test_tint_rotates_a_gray_pixel_slightly_and_preserves_its_norm():
    tinted = Tint(gain=(1, 1), offset=0)(torch.ones(500, 3, 1, 1), torch.Generator()).flatten(1)
    torch.testing.assert_close(tinted.norm(dim=1), torch.full([500], math.sqrt(3)))
    assert 0.01 < float(tinted.std()) < 0.06


def test_crops_are_contiguous_and_cover_every_offset():
    images = torch.arange(25.0).view(1, 1, 5, 5).expand(300, 1, 5, 5)
    cropped = crop_images(images, 2, torch.Generator())
    assert set(cropped[:, 0, 0, 0].tolist()) == {0, 1, 2, 5, 6, 7, 10, 11, 12}
    assert (cropped - cropped[..., :1, :1] == images[..., :3, :3]).all()
    assert crop_images(images, 2, None)[0, 0, 0, 0] == 6
