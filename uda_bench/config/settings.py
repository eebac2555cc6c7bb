"""The settings that a protocol fixes. Each is declared here and nowhere else."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator, model_validator

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 4, 1024

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """The values that a protocol fixes for a pair."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = Field(description="Name of the backbone.")
    augment: str = Field(description="Name of the augmentation scheme.")
    steps: int = Field(ge=1, le=100_000_000, description="Number of training steps.")
    batch_size: int = Field(le=16_384, description="Number of images per domain in a step.")

    optimiser: str = Field(default="adam", description="Name of the optimizer.")
    learning_rate: PositiveFloat = Field(description="Peak learning rate.")
    momentum: float = Field(default=0.9, ge=0, lt=1, description="Momentum, or Adam's beta 1.")
    nesterov: bool = Field(default=False, description="Whether SGD uses Nesterov momentum.")
    weight_decay: float = Field(
        default=0,
        ge=0,
        description="Weight decay. Scalars have none, and under muon only its matrices have any.",
    )
    max_gradient_norm: float = Field(
        default=0,
        ge=0,
        description="L2 norm to which the gradients of each update are clipped. 0 disables "
        "clipping.",
    )
    schedule: str = Field(default="constant", description="Name of the learning rate schedule.")
    warmup: float = Field(
        default=0,
        ge=0,
        lt=1,
        description="Fraction of the steps over which the learning rate rises linearly. The "
        "schedule spans the remaining steps.",
    )
    decay_gamma: PositiveFloat = Field(
        default=10, description="Factor on the progress in the inverse-decay schedule."
    )
    decay_power: PositiveFloat = Field(
        default=0.75, description="Exponent of the inverse-decay schedule."
    )
    drops: tuple[Fraction, ...] = Field(
        default=(),
        description="Fractions of the steps at which the learning rate is divided by 10.",
    )

    checkpoints: int = Field(
        default=4, ge=1, le=10_000, description="Number of evenly spaced checkpoints."
    )
    select: str = Field(default="last", description="Name of the rule that selects a checkpoint.")
    source_validation: Literal["holdout", "test", "none"] = Field(
        default="holdout",
        description="Source images to validate on: a seeded tenth (holdout), the test split "
        "(test), or none, which trains on the whole source.",
    )
    test_views: int = Field(
        default=1, ge=1, le=256, description="Number of views averaged for the test accuracy."
    )

    input_statistics: dict[str, tuple[float, PositiveFloat]] = Field(
        default={},
        description="Mean and standard deviation by dataset name, on a scale of 0 to 1. Images of"
        " other datasets are standardized individually.",
    )
    mirror: bool = Field(
        default=False,
        description="Whether to allow horizontal flips on a pair that is not mirror-safe.",
    )
    image_size: int | str | None = Field(
        default=None, description="Input size for image files: a side length, or WIDTHxHEIGHT."
    )
    margin: int = Field(
        default=0,
        ge=0,
        le=256,
        description="Pixels added to the image size, which training crops away at a random offset.",
    )
    fit: Literal["squash", "crop"] = Field(
        default="squash",
        description="Whether image files are resized without keeping the aspect ratio (squash) or"
        " center-cropped (crop).",
    )

    encoder: str | None = Field(
        default=None,
        description="Name of a frozen timm model. The backbone then trains on its cached features.",
    )
    cached_views: int = Field(
        default=1, ge=1, le=64, description="Number of augmented views that the encoder encodes."
    )
    weights: str | None = Field(
        default=None, description="Weights file of the encoder, or else of a pretrained backbone."
    )
    frozen: Fraction = Field(
        default=0.4, description="Fraction of a pretrained backbone's stages that is frozen."
    )
    body_rate: PositiveFloat = Field(
        default=0.1, description="Factor on the learning rate of pretrained parameters."
    )
    bottleneck: int = Field(
        default=0,
        ge=0,
        le=65_536,
        description="Width of a new hidden layer after a pretrained backbone. 0 adds none.",
    )

    @field_validator("batch_size")
    @classmethod
    def _validate_batch_size(cls, batch_size: int) -> int:
        if batch_size < 2:
            raise ValueError(f"Batch statistics need at least 2 images, got {batch_size}")
        return batch_size

    @field_validator("image_size", mode="before")
    @classmethod
    def _normalize_image_size(cls, image_size: object) -> int | str | None:
        if image_size is None:
            return None
        height, width = parse_image_size(image_size)
        return height if height == width else f"{width}x{height}"

    @model_validator(mode="after")
    def _reject_conflicts(self) -> Self:
        """Reject a setting that another one would leave without effect."""
        if self.nesterov and (self.optimiser != "sgd" or not self.momentum):
            raise ValueError(
                "nesterov=true requires optimiser='sgd' and momentum > 0, "
                f"got optimiser={self.optimiser!r} and momentum={self.momentum}"
            )
        if self.warmup and self.schedule == "one-cycle":
            raise ValueError(
                f"warmup={self.warmup} conflicts with schedule='one-cycle', which includes a "
                "warmup. Set schedule='cosine'"
            )
        for name in ("decay_gamma", "decay_power"):
            value = getattr(self, name)
            if value != Settings.model_fields[name].default and self.schedule != "inverse-decay":
                raise ValueError(
                    f"{name}={value} requires schedule='inverse-decay', got {self.schedule!r}"
                )
        if self.encoder and (self.test_views > 1 or ":" in self.backbone):
            raise ValueError(
                f"encoder={self.encoder!r} requires test_views=1 and a backbone for vectors, such "
                f"as mlp, got test_views={self.test_views} and backbone={self.backbone!r}"
            )
        if self.cached_views > 1 and not self.encoder:
            raise ValueError(f"cached_views={self.cached_views} requires an encoder")
        if self.select == "source-val" and self.source_validation == "none":
            raise ValueError(
                "select='source-val' requires held-out source images, got source_validation='none'"
            )
        return self


def parse_image_size(image_size: object) -> tuple[int, int]:
    """Return (height, width) from a side length or from "WIDTHxHEIGHT"."""
    match = re.fullmatch(r"(\d+)(?:\s*x\s*(\d+))?", str(image_size).strip().lower())
    sides = (int(match[2] or match[1]), int(match[1])) if match else (0, 0)
    if not all(MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE for side in sides):
        raise ValueError(
            f"Expected N or WIDTHxHEIGHT, each from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE}, "
            f"got {image_size!r}"
        )
    return sides
