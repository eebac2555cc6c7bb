"""The built-in augmentation schemes."""

import math
from dataclasses import replace

from uda_bench.augment.scheme import PairProperties, Scheme
from uda_bench.augment.transforms import (
    Blur,
    Colour,
    Intensity,
    Neighbours,
    Noise,
    Stretch,
    Tint,
    Warp,
    standardise,
    thicken,
)
from uda_bench.plugins.registry import register_augmentation


@register_augmentation("none", version=1)
def create_identity_scheme(pair: PairProperties) -> Scheme:
    """No augmentation."""
    return Scheme([])


@register_augmentation("minimal", version=1)
def create_minimal_scheme(pair: PairProperties) -> Scheme:
    """Gaussian noise (French et al., 2018)."""
    return Scheme([Noise()])


@register_augmentation("tf", version=1)
def create_tf_scheme(pair: PairProperties) -> Scheme:
    """Translation, horizontal flips if they preserve the class, and noise (French et al., 2018)."""
    return Scheme([Warp(shift=2, flip=pair.mirror_safe), Noise()])


@register_augmentation("tfa", version=1)
def create_tfa_scheme(pair: PairProperties) -> Scheme:
    """tf with affine jitter (French et al., 2018)."""
    return Scheme([Warp(shift=2, jitter=0.1, flip=pair.mirror_safe), Noise()])


@register_augmentation("intensity", version=1)
def create_intensity_scheme(pair: PairProperties) -> Scheme:
    """tfa with negation, gain and offset: French et al.'s (2018) scheme for MNIST to SVHN."""
    return Scheme([Intensity(), *create_tfa_scheme(pair).normal])


@register_augmentation("strong", version=1)
def create_strong_scheme(pair: PairProperties) -> Scheme:
    """Color, translation, affine jitter, zoom and noise. The weak view has small shifts and
    noise."""
    polarity = [Intensity()] if pair.mixed_polarity else []
    return Scheme(
        [*polarity, Colour(), _create_strong_warp(pair), Noise()], weak=[Warp(shift=1), Noise()]
    )


@register_augmentation("street", version=1)
def create_street_scheme(pair: PairProperties) -> Scheme:
    """strong with blur. Source digits become bold and tall and get neighbors, as in house
    numbers."""
    normal = _create_strong_warp(pair), Intensity(), Colour(), Blur(1.2), Noise()
    weak = Warp(shift=1), Noise()
    house_number_style = thicken, Neighbours(), Stretch(width=(0.9, 1.3), height=(1.15, 1.45))
    # The source's weak view should resemble an unaugmented target image.
    photo_style = Blur(1.2), standardise, Intensity(gain=(1, 1), offset=0)
    source_weak = *house_number_style, *photo_style, *weak
    return Scheme([*house_number_style, *normal], source_weak, target=Scheme(normal, weak))


@register_augmentation("roy", version=1)
def create_roy_scheme(pair: PairProperties) -> Scheme:
    """Shifts of up to 5% and affine jitter (Roy et al., 2019)."""
    # The authors also blur with a deviation of 0.1 pixels, which changes no pixel.
    if pair.photos:
        target = Scheme([Warp(jitter=0.1, flip=pair.mirror_safe)], weak=[])
        return Scheme([], target=target, own_crops=True)
    return Scheme([Warp(shift=0.05 * pair.image_shape[2], jitter=0.1)])


@register_augmentation("reduced", version=1)
def create_reduced_scheme(pair: PairProperties) -> Scheme:
    """For photos: scales from 3/4 to 4/3, and flips (French et al., 2018)."""
    return Scheme([_create_scale_flip_warp(pair)])


@register_augmentation("competition", version=1)
def create_competition_scheme(pair: PairProperties) -> Scheme:
    """reduced with rotation and color changes: French et al.'s (2018) entry to VisDA."""
    return Scheme([replace(_create_scale_flip_warp(pair), rotation=0.2), Tint()])


@register_augmentation("photo", version=1)
def create_photo_scheme(pair: PairProperties) -> Scheme:
    """competition with shifts and affine jitter, and a weak view of small shifts."""
    weak = Warp(shift=0.04 * pair.image_shape[2], flip=pair.mirror_safe, reflect=True)
    return Scheme([_create_photo_warp(pair), Tint()], weak=[weak])


@register_augmentation("photo-target", version=1)
def create_photo_target_scheme(pair: PairProperties) -> Scheme:
    """photo on the target's normal view only, so that few views of cached features are encoded."""
    return Scheme([], target=Scheme(create_photo_scheme(pair).normal, weak=[]))


@register_augmentation("ample-source", version=1)
def create_ample_source_scheme(pair: PairProperties) -> Scheme:
    """photo with half the geometric strength on the source, for a source too large to overfit."""
    target = create_photo_scheme(pair)
    return Scheme([_create_photo_warp(pair, strength=0.5), Tint()], target.weak, target)


def _create_photo_warp(pair: PairProperties, strength: float = 1) -> Warp:
    warp = _create_scale_flip_warp(pair)
    return replace(
        warp,
        shift=strength * 0.1 * pair.image_shape[2],
        jitter=strength * 0.08,
        zoom=strength * warp.zoom,
        rotation=strength * 0.15,
    )


def _create_strong_warp(pair: PairProperties) -> Warp:
    return Warp(shift=0.07 * pair.image_shape[2], jitter=0.15, zoom=0.2, flip=pair.mirror_safe)


def _create_scale_flip_warp(pair: PairProperties) -> Warp:
    return Warp(zoom=math.log(4 / 3), flip=pair.mirror_safe, reflect=True)
