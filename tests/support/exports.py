"""Check exported models against `predict`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import uda_bench
from tests.support.images import create_image

STANDALONE = """
import json, sys, numpy, torch
sys.modules["uda_bench"] = sys.modules["timm"] = None
extra = {"classes": ""}
model = torch.export.load("model.pt2", extra_files=extra).module()
images = torch.from_numpy(numpy.load("images.npy"))
outputs = [model(batch).tolist() for batch in (images, images[:1])]
print(json.dumps([json.loads(extra["classes"]), *outputs]))
"""


def assert_exports_agree(record, size=(45, 33)):
    images = np.array([create_image(seed % 3, seed, size) for seed in range(5)])
    np.save("images.npy", images)
    expected = uda_bench.predict(record.run_dir, images, views=1)
    uda_bench.export(record.run_dir, "model.pt2")
    uda_bench.export(record.run_dir, "model.onnx")
    output = subprocess.run([sys.executable, "-c", STANDALONE], capture_output=True, check=True)
    classes, torch_batch, torch_single = json.loads(output.stdout)
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classes
    assert session.run(None, {"images": images[:1]})[0] == pytest.approx(
        np.array(torch_single), abs=2e-3
    )
    for probabilities in (np.array(torch_batch), session.run(None, {"images": images})[0]):
        assert [classes[index] for index in probabilities.argmax(1)] == list(expected.label)
        assert probabilities.max(1) == pytest.approx(expected.confidence.to_numpy(), abs=0.02)
    assert "BatchNormalization" not in {node.op_type for node in onnx.load("model.onnx").graph.node}
    assert not any(b"site-packages" in Path(f"model.{e}").read_bytes() for e in ("pt2", "onnx"))
