from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import affine_transform, gaussian_filter, zoom
from torch.testing import assert_close

from uda_bench import Domain, Pair, Scheme
from uda_bench.augment import Blur, Intensity, Neighbours, Noise, Warp, apply
from uda_bench.augment.transforms import Stretch, thicken, warp_images
from uda_bench.data.loader import enlarge_images, standardize_images
from uda_bench.plugins.registry import AUGMENTATIONS
from uda_bench.testing.contract import create_toy_dataset

PAIR = Pair(create_toy_dataset("a", 0), create_toy_dataset("b", 1))


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


@given(st.integers(0, 999), st.integers(3, 12), st.integers(3, 12))
def test_warp_matches_scipy(seed, height, width):
    generator = np.random.RandomState(seed)
    image, shift = generator.randn(height, width), generator.uniform(-2, 2, 2)
    matrix = np.eye(2) + 0.15 * generator.randn(2, 2)
    inverse, center = np.linalg.inv(matrix), np.array([width, height]) / 2
    offset = center - inverse @ (center + shift)
    expected = affine_transform(image.T, inverse, offset, order=1, mode="grid-constant").T
    image, matrix, shift = (torch.tensor(array[None]).float() for array in (image, matrix, shift))
    np.testing.assert_allclose(warp_images(image[None], matrix, shift)[0, 0], expected, atol=1e-4)


def test_a_flip_shifts_by_one_pixel_as_in_the_authors_code():
    rows = Warp(flip=True)(torch.tensor([1.0, 2, 3, 4]).expand(64, 1, 4, 4), create_generator())[
        :, 0, 0
    ]
    assert rows.round().unique(dim=0).tolist() == [[0, 4, 3, 2], [1, 2, 3, 4]]


def test_shifts_are_continuous_and_bounded():
    impulse = torch.zeros(2000, 1, 9, 9)
    impulse[..., 4, 4] = 1
    shifts = (Warp(shift=2)(impulse, create_generator()).sum((1, 2)) * torch.arange(-4, 5)).sum(1)
    assert shifts.abs().max() == pytest.approx(2, abs=0.01)
    assert shifts.std() == pytest.approx(4 / 12**0.5, abs=0.04)


def test_intensity_has_one_gain_and_offset_for_each_image():
    result = Intensity()(torch.tensor([0.0, 1.0]).expand(4000, 3, 1, 2), create_generator())
    assert torch.equal(result[:, 0], result[:, 2])
    offset, gain = result[:, 0, 0, 0], result[:, 0, 0, 1] - result[:, 0, 0, 0]
    assert [*offset.aminmax(), *gain.abs().aminmax()] == pytest.approx([-0.5, 0.5, 0.25, 1.5], 0.01)
    assert (gain < 0).float().mean() == pytest.approx(0.5, abs=0.03)


@given(st.integers(0, 999))
def test_blur_is_gaussian_and_preserves_a_constant_image(seed):
    impulse = torch.zeros(1, 1, 25, 27)
    impulse[..., 12, 13] = 1
    deviation = torch.empty(1).uniform_(0.01, 1.2, generator=create_generator(seed)).item()
    expected = gaussian_filter(impulse[0, 0].numpy(), deviation, radius=8)
    np.testing.assert_allclose(
        Blur(1.2)(impulse, create_generator(seed))[0, 0], expected, atol=1e-5
    )
    assert_close(
        Blur(1.2)(torch.ones_like(impulse), create_generator(seed)), torch.ones_like(impulse)
    )


@given(st.integers(0, 999))
def test_neighbors_are_other_images_shifted_to_both_sides(seed):
    images = torch.full((5, 1, 3, 33), -1.0)
    images[..., 16] = torch.arange(1.0, 6).view(5, 1, 1)
    row = Neighbours(chance=1, distance=(0.3, 0.45))(images, create_generator(seed))[2, 0, 0]
    left, middle, right = (row > -1).nonzero().flatten().tolist()
    assert row[[left, middle, right]].tolist() == [4, 3, 2]
    assert (middle, 1 <= left <= 6, 26 <= right <= 31) == (16, True, True)


def test_stretch_scales_each_axis_independently():
    square = torch.zeros(1, 1, 40, 40)
    square[..., 15:25, 15:25] = 1
    stretched = Stretch(width=(1.5, 1.5), height=(2, 2))(square, create_generator())[0, 0]
    assert [stretched[20].sum(), stretched[:, 20].sum()] == pytest.approx([15, 20], rel=0.03)


@given(st.integers(0, 999))
def test_thicken_changes_only_pixels_adjacent_to_a_stroke(seed):
    stroke = torch.tensor([0.0, 0, 1, 0, 0]).expand(1, 1, 3, 5)
    far_left, left, middle, right, far_right = thicken(stroke, create_generator(seed))[
        0, 0, 1
    ].tolist()
    assert (far_left, middle, far_right) == (0, 1, 0)
    assert 0 < left == right < 1


def test_noise_has_the_default_standard_deviation():
    assert Noise()(torch.zeros(64, 3, 20, 20), create_generator()).std() == pytest.approx(
        0.1, abs=0.002
    )


@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize("domain", Domain)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", AUGMENTATIONS.all())
def test_view_depends_only_on_its_generator(name, domain, channels, weak):
    transforms = AUGMENTATIONS[name].factory(PAIR).transforms(domain, weak)
    images = torch.randn(4, channels, 16, 12)
    original = images.clone()
    first, repeated, reseeded = (
        apply(transforms, images, create_generator(seed)) for seed in (0, 0, 1)
    )
    assert first.shape == images.shape
    assert torch.equal(images, original)
    assert torch.equal(first, repeated)
    is_clean_view = name == "photo-target" and (weak or domain is Domain.SOURCE)
    assert torch.equal(first, reseeded) == (name == "none" or is_clean_view)


def test_french_schemes_follow_the_paper():
    def get_transforms(name, pair=PAIR):
        return AUGMENTATIONS[name].factory(pair).normal

    assert get_transforms("minimal") == [Noise(0.1)]
    assert get_transforms("tf") == [Warp(shift=2), Noise(0.1)]
    assert get_transforms("tfa") == [Warp(shift=2, jitter=0.1), Noise(0.1)]
    assert get_transforms("intensity") == [Intensity(), *get_transforms("tfa")]
    assert get_transforms("tf", replace(PAIR, mirror_safe=True)) == [
        Warp(shift=2, flip=True),
        Noise(0.1),
    ]


def test_a_scheme_may_differ_by_domain():
    scheme = Scheme([Noise(1)], weak=[], target=Scheme([Noise(2)]))
    views = [scheme.transforms(domain, weak) for domain in Domain for weak in (False, True)]
    assert views == [[Noise(1)], [], [Noise(2)], [Noise(2)]]


@given(st.integers(0, 999))
def test_standardization_uses_the_population_deviation_of_all_channels(seed):
    images = np.random.RandomState(seed).randint(0, 256, (2, 3, 5, 4)).astype(np.float32)
    expected = [(image - image.mean()) / image.std() for image in images]
    np.testing.assert_allclose(standardize_images(torch.tensor(images)), expected, atol=1e-5)


@pytest.mark.parametrize("side", [28, 224])
def test_constant_image_standardizes_to_zeros(side):
    constant = torch.tensor([0.0, 1, 77, 253, 255]).view(-1, 1, 1, 1).repeat(1, 3, side, side)
    assert not standardize_images(constant).any()


def test_usps_is_resized_with_zeros_outside():
    image = torch.rand(1, 1, 16, 16)
    expected = zoom(image[0, 0].numpy(), 28 / 16, order=1, mode="grid-constant", grid_mode=True)
    assert_close(enlarge_images(image, (1, 28, 28), padded=False)[0, 0], torch.tensor(expected))


def test_mnist_is_padded_and_copied_to_three_channels():
    image = torch.rand(1, 1, 28, 28)
    expected = np.pad(image, [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, axis=1)
    np.testing.assert_array_equal(enlarge_images(image, (3, 32, 32), padded=True), expected)


def test_ample_source_differs_from_photo_only_in_source_geometry():
    ample, photo = (AUGMENTATIONS[name].factory(PAIR) for name in ("ample-source", "photo"))
    for domain, weak in (Domain.TARGET, False), (Domain.TARGET, True), (Domain.SOURCE, True):
        assert ample.transforms(domain, weak) == photo.transforms(domain, weak)
    (source_warp, *tint), (photo_warp, *same_tint) = ample.normal, photo.normal
    assert tint == same_tint
    for name in "shift", "jitter", "zoom", "rotation":
        assert getattr(source_warp, name) == getattr(photo_warp, name) / 2 > 0
