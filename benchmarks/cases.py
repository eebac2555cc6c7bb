"""The training steps that are timed, on random images of the real sizes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from benchmarks import plain
from uda_bench import Dataset, Pair, Split
from uda_bench.config.resolution import resolve_run_config
from uda_bench.config.run_config import Precision
from uda_bench.training.device import CPU
from uda_bench.training.trainer import Trainer

IMAGE_COUNT = 2048
# Height, width, channels and class count.
DIGITS, COLOR, SIGNS = (28, 28, 1, 10), (32, 32, 3, 10), (40, 40, 3, 43)


@dataclass(frozen=True)
class Case:
    method: str
    data_shape: tuple[int, int, int, int]
    backbone: str
    augment: str
    batch_size: int
    options: dict[str, object] = field(default_factory=dict)
    protocol: str = "french2018"  # It keeps each method's published options.

    def __str__(self) -> str:
        height, width, channels, _ = self.data_shape
        return f"{self.method}, {self.backbone}, {channels}x{height}x{width}, {self.batch_size}"

    def create_trainer(
        self, precision: Precision = "float32", device: torch.device = CPU
    ) -> Trainer:
        *shape, class_count = self.data_shape
        generator = np.random.default_rng(0)
        images = generator.integers(256, size=(IMAGE_COUNT, *shape), dtype=np.uint8)
        split = Split(images, generator.integers(class_count, size=IMAGE_COUNT))
        dataset = Dataset("random", tuple(map(str, range(class_count))), split, split)
        settings = {name: getattr(self, name) for name in ("backbone", "augment", "batch_size")}
        config = resolve_run_config(
            self.method, "usps-mnist", self.protocol, 0, precision, self.options, settings
        )
        return Trainer(config, Pair(dataset, dataset), device)

    def create_plain_step(self, device: torch.device = CPU) -> Callable[[], None]:
        height, width, channels, class_count = self.data_shape
        method = plain.Method(self.method, self.create_trainer().method.network).to(device)
        images = torch.randn(IMAGE_COUNT, channels, height, width, device=device)
        labels = torch.randint(class_count, [IMAGE_COUNT], device=device)

        def run_step() -> None:
            source, target = torch.randint(IMAGE_COUNT, (2, self.batch_size))
            method.run_step(images[source], labels[source], images[target], self.augment != "none")

        return run_step


CASES = {
    "se-digits": Case("se", DIGITS, "french", "tfa", 256),
    "se-signs": Case("se", SIGNS, "french", "tfa", 128),
    "dann-digits": Case("dann", DIGITS, "french", "tfa", 256),
    "dwt-digits": Case("dwt", DIGITS, "dann", "none", 32),
    "dwt-mec-signs": Case("dwt-mec", SIGNS, "dann", "tfa", 64),
    # Sizes that the kernels were not tuned for.
    "se-digits-batch-50": Case("se", DIGITS, "french", "tfa", 50),
    "se-colour": Case("se", COLOR, "french", "tfa", 24),
    "dwt-colour": Case("dwt", COLOR, "dann", "none", 40),
    "dwt-digits-groups-of-8": Case("dwt", DIGITS, "dann", "none", 100, {"group_size": 8}),
    "dwt-digits-groups-of-16": Case("dwt", DIGITS, "dann", "none", 100, {"group_size": 16}),
}
