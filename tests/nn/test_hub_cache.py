"""`load_timm` downloads weights once, and then reads the hub's cache without any request."""

import hashlib
import importlib
import io
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

from uda_bench import Blueprint, Normalisation, UserError
from uda_bench.nn import Pretrained, load_timm
from uda_bench.plugins.registry import BACKBONES

MODEL_NAME = "test_resnet.r160_in1k"
COMMIT = "0123456789" * 4


class HubRequestHandler(BaseHTTPRequestHandler):
    """Serve `server.files` with the headers that the hub's client requires."""

    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path.removeprefix(f"/timm/{MODEL_NAME}/resolve/main/"))
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", len(content or b""))
        if content:
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        else:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if content and self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    """A loopback hub with an empty cache."""
    server = HTTPServer(("127.0.0.1", 0), HubRequestHandler)
    server.files, server.requests = {}, []
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("HF_HOME", str(tmp_path / "hub"))
        patch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "0")
        patch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
        patch.setenv("no_proxy", "*")
        reload_hub_client()
        yield server
    reload_hub_client()
    stop_server(server)


def reload_hub_client():
    """Make the client read the environment again, which it otherwise does only on import."""
    importlib.reload(huggingface_hub.constants)
    huggingface_hub.close_session()


def stop_server(server):
    server.shutdown()
    server.server_close()


def serialize_state_dict(state_dict, file_name):
    if file_name.endswith(".safetensors"):
        return safetensors.torch.save(state_dict)
    torch.save(state_dict, buffer := io.BytesIO())
    return buffer.getvalue()


def build_encoder(load_weights=True):
    blueprint = Blueprint((3, 32, 32), 2, Normalisation(), MODEL_NAME, load_weights=load_weights)
    network = BACKBONES[f"timm:{MODEL_NAME}"].factory(blueprint)
    return next(module for module in network.modules() if isinstance(module, Pretrained))


@pytest.mark.parametrize("file_name", ["model.safetensors", "pytorch_model.bin"])
def test_cached_weights_load_without_a_request_and_report_their_revision(hub, file_name):
    expected = timm.create_model(MODEL_NAME).state_dict()
    hub.files[file_name] = serialize_state_dict(expected, file_name)
    downloaded = build_encoder()
    assert hub.requests

    hub.requests.clear()
    cached = build_encoder()
    assert hub.requests == []

    stop_server(hub)
    for encoder in (downloaded, cached, build_encoder()):
        assert encoder.revision == COMMIT
        assert torch.equal(encoder.body.conv1[0].weight, expected["conv1.0.weight"])


def test_model_without_loaded_weights_makes_no_request_and_has_no_revision(hub):
    assert build_encoder(load_weights=False).revision is None
    assert hub.requests == []


def test_repository_without_weights_is_reported(hub):
    with pytest.raises(UserError, match=r"has no model\.safetensors or pytorch_model\.bin"):
        load_timm(MODEL_NAME, (32, 32))


def test_unreachable_hub_fails_without_retries_and_suggests_a_weights_file(hub, cli, monkeypatch):
    stop_server(hub)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("The client retried."))
    status, _, errors = cli(f"run --method se --pair fonts-optdigits --backbone timm:{MODEL_NAME}")
    assert status == 2
    assert "refused" in errors
    assert "--weights" in errors
