"""Time a step on photos against plain PyTorch with a torchvision DataLoader.

UDA_BENCH_PHOTOS names a directory with class directories under amazon/ and webcam/.
"""

import os
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, models
from torchvision.transforms import v2

from benchmarks.test_steps import PRECISIONS
from benchmarks.worker import start_step_worker
from uda_bench import api, keep_freed_memory
from uda_bench.training.device import CPU
from uda_bench.training.trainer import Trainer

PHOTO_DIRECTORY = Path(os.environ.get("UDA_BENCH_PHOTOS", "absent"))
# Network, image size, batch size and frozen stage view_count. The first is the default.
CASES = {"resnet18-128": ("resnet18", 128, 16, 3), "resnet50-224": ("resnet50", 224, 8, 3)}


class MultiViewTransform:
    def __init__(self, image_size, view_count):
        self.view_count, self.resize = view_count, v2.Resize((image_size, image_size))
        self.augment = v2.Compose(
            [
                v2.RandomAffine(10, (0.1, 0.1), (0.75, 1.33), 5, v2.InterpolationMode.BILINEAR),
                v2.ColorJitter(0.25, 0, 0.5, 0.02),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __call__(self, image):
        image = self.resize(image)
        return [self.augment(image) for _ in range(self.view_count)]


def create_plain_step(name, image_size, batch_size, frozen):
    def iterate_batches(domain, view_count):
        images = datasets.ImageFolder(
            PHOTO_DIRECTORY / domain, MultiViewTransform(image_size, view_count)
        )
        sampler = RandomSampler(images, num_samples=10**6)
        return iter(DataLoader(images, batch_size, sampler=sampler, num_workers=1))

    source_batches, target_batches = iterate_batches("amazon", 1), iterate_batches("webcam", 2)
    student = models.get_model(name, num_classes=10)
    for layer in [student.conv1, student.bn1, student.layer1, student.layer2][: frozen + 1]:
        layer.requires_grad_(False)
    teacher = deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.Adam(
        [parameter for parameter in student.parameters() if parameter.requires_grad]
    )

    def run_step():
        ([source], labels), ((student_view, teacher_view), _) = (
            next(source_batches),
            next(target_batches),
        )
        loss = cross_entropy(student(source), labels)
        student_probabilities = student(student_view).softmax(1)
        teacher_probabilities = teacher(teacher_view).softmax(1)
        errors = (student_probabilities - teacher_probabilities).square().mean(1)
        loss = loss + (errors * (teacher_probabilities.amax(1) > 0.8)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_([*teacher.parameters()], [*student.parameters()], 0.1)

    return run_step


def create_optimized_step(name, image_size, batch_size, _frozen, precision):
    keep_freed_memory()
    runner = api.create_sweep_runner(
        methods="se",
        source=PHOTO_DIRECTORY / "amazon",
        target=PHOTO_DIRECTORY / "webcam",
        precision=precision,
        backbone=f"timm:{name}.tv_in1k",
        image_size=image_size,
        batch_size=batch_size,
    )
    return Trainer(config := runner.configs[0], runner.pairs[config], CPU).run_step


def create_step(case, implementation):
    return (
        create_plain_step(*CASES[case])
        if implementation == "plain"
        else create_optimized_step(*CASES[case], implementation)
    )


@pytest.mark.skipif(not PHOTO_DIRECTORY.is_dir(), reason="UDA_BENCH_PHOTOS is not set")
@pytest.mark.parametrize("implementation", ["plain", *PRECISIONS])
@pytest.mark.parametrize("case", CASES)
def test_photo_step(benchmark, case, implementation):
    name, image_size, batch_size, _ = CASES[case]
    benchmark.group = case
    benchmark.extra_info["setting"] = f"se, {name}, 3x{image_size}x{image_size}, {batch_size}"
    with start_step_worker(create_step, case, implementation) as step:
        benchmark.pedantic(step, rounds=9)
