"""Export a run's model and preprocessing to one file, for PyTorch or ONNX Runtime."""

import io
import json
import logging
import math
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from uda_bench.data.images.intensity import STANDARD_WINDOWS, UINT8_WINDOW, format_window
from uda_bench.inference.fusion import fuse_normalization
from uda_bench.inference.predictor import Predictor
from uda_bench.nn import Domain
from uda_bench.plugins.loading import format_exception
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.outputs import validate_output_path, write_output

MAX_PROBABILITY_DIFFERENCE = 2e-3  # Between the run's model and the fused one.
_EXPORT_SUFFIXES = ".pt2", ".onnx"


class Classifier(nn.Module):
    """Maps RGB images of (count, height, width, 3), of any size, to class probabilities.

    The images are uint8, or raw float32 values if the run has its own intensity window.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.method = predictor.method
        self._resize, self._preprocessor = predictor.resize, predictor.preprocessor
        self.encoder = predictor.preprocessor.encoder  # As a submodule, it is exported too.
        window = predictor.intensity_window
        self.window = window if window and window not in STANDARD_WINDOWS else UINT8_WINDOW

    def forward(self, images: Tensor) -> Tensor:
        return self.classify_inputs(self.preprocess_images(images))

    def preprocess_images(self, images: Tensor) -> Tensor:
        pixels, (height, width, is_cropped) = images.movedim(-1, 1).float(), self._resize
        if self.window != UINT8_WINDOW:
            low, high = self.window
            pixels = ((pixels.clamp(low, high) - low) * (255 / (high - low))).round()
        if is_cropped:
            pixels = _crop_center(pixels, height, width)
        # Pillow resizes horizontally and then vertically, and rounds after each pass.
        for pass_height in (pixels.shape[2], height):
            pixels = interpolate(pixels, (pass_height, width), mode="bilinear", antialias=True)
            pixels = (pixels + 0.5).floor()
        return self._preprocessor(pixels.movedim(1, -1))

    def classify_inputs(self, inputs: Tensor) -> Tensor:
        return self.method.predict(inputs, Domain.TARGET).logits.softmax(1)


def validate_export_path(path: Path) -> None:
    validate_output_path(path, _EXPORT_SUFFIXES)
    if path.suffix.lower() == ".onnx" and not find_spec("onnxscript"):
        raise UserError("ONNX needs the package onnxscript. Install it, or the `onnx` extra.")


def export_model(predictor: Predictor, path: Path) -> None:
    """Write `predictor` to `path`: as ONNX if that ends in .onnx, otherwise for torch.export."""
    model, resize = Classifier(predictor).eval(), predictor.resize
    shape = 3, resize.height + 7, resize.width + 10, 3
    example = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator())
    if model.window != UINT8_WINDOW:
        low, high = model.window
        example = low + example * ((high - low) / 255)
    with torch.no_grad():
        expected = model(example)
    inputs = model.preprocess_images(example).requires_grad_()
    fuse_normalization(model.method, lambda: model.classify_inputs(inputs))
    model.requires_grad_(False)
    if (difference := (model(example) - expected).abs().max().item()) > MAX_PROBABILITY_DIFFERENCE:
        raise UserError(
            f"Cannot export method={predictor.record.method!r}: fusing its normalization layers "
            f"changes a probability by {difference:.2g} (tolerance {MAX_PROBABILITY_DIFFERENCE})."
        )

    metadata = {
        "classes": json.dumps(predictor.record.classes),
        "intensity_window": json.dumps(model.window),
    }
    serialize = _serialize_onnx if path.suffix.lower() == ".onnx" else _serialize_program
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern torch's internals.
            content = serialize(model, example, metadata)
    except Exception as error:
        raise UserError(
            f"This model cannot be exported. {format_exception(error)[:600]}"
        ) from error
    finally:
        logger.setLevel(level)
    write_output(path, content)
    if predictor.record.settings.test_views > 1:
        console.log_info("The model uses one view of an image, as `predict --views 1` does.")
    if model.window != UINT8_WINDOW:
        console.log_info(
            "The model takes raw pixel values as float32, and applies the intensity window "
            f"{format_window(model.window)}."
        )


def _crop_center(pixels: Tensor, height: int, width: int) -> Tensor:
    """Return the largest central crop that has the aspect ratio of `height` to `width`."""
    divisor, sides = math.gcd(height, width), pixels.shape[2:]
    height, width = height // divisor, width // divisor
    # Rounding up keeps at least one pixel.
    max_sides = (sides[1] * height + width - 1) // width, (sides[0] * width + height - 1) // height
    for dim, side, max_side in zip((2, 3), sides, max_sides, strict=True):
        length = torch.sym_min(side, max_side)
        pixels = pixels.index_select(dim, torch.arange(length) + (side - length) // 2)
    return pixels


def _trace_program(model: Classifier, example: Tensor) -> torch.export.ExportedProgram:
    dynamic_dims = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    return torch.export.export(model, (example,), dynamic_shapes=(dynamic_dims,))


def _serialize_program(model: Classifier, example: Tensor, metadata: dict[str, str]) -> bytes:
    program, file = _trace_program(model, example), io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It contains local paths.
    torch.export.save(program, file, extra_files=metadata)
    return file.getvalue()


def _serialize_onnx(model: Classifier, example: Tensor, metadata: dict[str, str]) -> bytes:
    exported = torch.onnx.export(
        _trace_program(model, example),
        input_names=["images"],
        output_names=["probabilities"],
        verbose=False,
    )
    assert exported
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()
    exported.model.metadata_props.update(metadata)
    return exported.model_proto.SerializeToString()
