"""A loopback server that imitates the hosts of all datasets in the catalog."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qsl, urlencode, urlsplit
from zipfile import ZipFile

import pytest
from requests.adapters import HTTPAdapter

from tests.support import published_files
from tests.support.images import create_image
from tests.support.published_files import create_parquet, create_tar, create_zip, encode_image
from uda_bench.data.published.datasets import DATASET_SPECS
from uda_bench.data.published.spec import GitHubSnapshot

LOOPBACK = "127.0.0.1"
PHOTO_CLASSES = "bus", "car"
DRIVE_FORM_URL = "https://drive.usercontent.google.com/download"
HTML_PAGE = b'<html><p class="uc-error-subcaption">Too many users have downloaded this.</p></html>'

# Each maps a response body to (status, body, Content-Length).
FAULTS = {
    "404": lambda body: (404, b"", 0),
    "html": lambda body: (200, HTML_PAGE, len(HTML_PAGE)),
    "half": lambda body: (200, body[: len(body) // 2], len(body) // 2),
    "disconnect": lambda body: (200, body[: len(body) // 2], len(body)),
    "empty": lambda body: (200, b"", 0),
}


class DatasetServer(ThreadingHTTPServer):
    """Serves `bodies[url]`, modified by `faults[url]`, and records `requested_urls`."""

    def __init__(self):
        super().__init__((LOOPBACK, 0), RequestHandler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.bodies, self.faults, self.requested_urls = {}, {}, []

    def add_dataset(self, name, monkeypatch):
        """Serve generated files at the dataset's URLs, and pin their checksums in the catalog.

        Return its sources in order of preference, as (distribution, URLs of the payload).
        """
        dataset_spec = DATASET_SPECS[name]
        distributions, sources = [], []
        for distribution in dataset_spec.distributions:
            files = [self._add_file(file, dataset_spec) for file in distribution.files]
            distributions.append(replace(distribution, files=[file for file, _ in files]))
            # A source of the distribution is the nth source of each of its files.
            for urls in zip(*(urls for _, urls in files), strict=False):
                sources.append((distributions[-1], urls))
        image_count = len(PHOTO_CLASSES if dataset_spec.photo_directory else published_files.LABELS)
        image_counts = dict.fromkeys(dataset_spec.image_counts, image_count)
        dataset_spec = replace(dataset_spec, distributions=distributions, image_counts=image_counts)
        monkeypatch.setitem(DATASET_SPECS, name, dataset_spec)
        return sources

    def _add_file(self, file, dataset_spec):
        body = create_file(file.name, dataset_spec.name)
        urls = [self._add_url(url, body) for url in file.urls]
        snapshots = []
        for snapshot in file.snapshots:
            if dataset_spec.photo_directory:
                members = create_photos(dataset_spec.directory_name)
            else:
                archive = ZipFile(BytesIO(body))
                members = {name: archive.read(name) for name in archive.namelist()}
            add_snapshot = (
                self._add_commit if isinstance(snapshot, GitHubSnapshot) else self._add_shards
            )
            urls.append(add_snapshot(snapshot, members))
            fingerprint = compute_expected_fingerprint(members)
            snapshots.append(replace(snapshot, file_count=len(members), fingerprint=fingerprint))
        if checksum := file.checksum:
            algorithm = checksum.partition(":")[0]
            checksum = f"{algorithm}:{hashlib.new(algorithm, body).hexdigest()}"
        return replace(file, checksum=checksum, snapshots=snapshots), urls

    def _add_url(self, url, body):
        """Return the URL of the payload. On Google Drive, a confirmation form links to it."""
        if urlsplit(url).hostname == "drive.google.com":
            fields = dict(parse_qsl(urlsplit(url).query)) | {"confirm": "t", "uuid": "1"}
            inputs = "".join(
                f'<input type="hidden" name="{name}" value="{value}">'
                for name, value in fields.items()
            )
            form = f'<html><form id="download-form" action="{DRIVE_FORM_URL}">{inputs}</form>'
            self.bodies[url], url = form.encode(), f"{DRIVE_FORM_URL}?{urlencode(fields)}"
        self.bodies[url] = body
        return url

    def _add_commit(self, snapshot, members):
        root = f"{snapshot.repository.split('/')[1]}-{snapshot.revision}"
        files = {f"{root}/README.md": b"Text", f"{root}/img/a.png": b"", f"{root}/img/a.jpg": b""}
        for path, content in members.items():
            relative_path = path.removeprefix(f"{snapshot.output_subdirectory}/")
            files[f"{root}/{snapshot.subdirectory}/{relative_path}"] = content
        files[f"{root}/{snapshot.subdirectory}/ImageInfo.csv"] = b"Unused"
        url = f"https://github.com/{snapshot.repository}/archive/{snapshot.revision}.zip"
        return self._add_url(url, create_zip(files))

    def _add_shards(self, snapshot, members):
        rows = []
        for path, content in members.items():
            domain, class_name, _ = path.split("/")
            image, label = {"bytes": content, "path": None}, PHOTO_CLASSES.index(class_name)
            rows.append({"image": image, "domain": domain, "label": label})
        shards = {f"data/train-0000{index}-of-00002.parquet": rows[index::2] for index in range(2)}
        repository, revision = snapshot.repository, snapshot.revision
        siblings = [{"rfilename": name} for name in (".gitattributes", "README.md", *shards)]
        api_url = f"https://huggingface.co/api/datasets/{repository}/revision/{revision}"
        self._add_url(api_url, json.dumps({"siblings": siblings}).encode())
        for name, shard_rows in shards.items():
            url = f"https://huggingface.co/datasets/{repository}/resolve/{revision}/{name}"
            self._add_url(url, create_parquet(shard_rows, PHOTO_CLASSES))
        return url


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.headers["X-Original-URL"]
        self.server.requested_urls.append(url)
        body = self.server.bodies.get(url)
        fault = "404" if body is None else self.server.faults.get(url)
        status, body, length = FAULTS[fault](body) if fault else (200, body, len(body))
        self.send_response(status)
        self.send_header("Content-Length", length)
        if status != 200 or body.startswith(b"<html>"):
            self.send_header("Content-Type", "text/html")
        else:
            self.send_header("Content-Disposition", 'attachment; filename="download"')
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        """Keep the request log out of the captured stderr."""


@contextmanager
def serve_datasets(monkeypatch):
    """Route all requests to a new server, and fail the test on any other network access."""
    send, getaddrinfo, connect = HTTPAdapter.send, socket.getaddrinfo, socket.socket.connect

    def send_to_server(adapter, request, **keywords):
        routed_request = request.copy()
        routed_request.url, routed_request.headers["X-Original-URL"] = server.url, request.url
        response = send(adapter, routed_request, **keywords | {"proxies": {}})
        response.url = request.url
        return response

    def check_host(host):
        if host != LOOPBACK:
            pytest.fail(f"Blocked network access to {host!r}")

    def resolve_loopback(host, *arguments, **keywords):
        check_host(host)
        return getaddrinfo(host, *arguments, **keywords)

    def connect_to_loopback(connection, address):
        check_host(address[0])
        return connect(connection, address)

    with DatasetServer() as server:
        monkeypatch.setattr(HTTPAdapter, "send", send_to_server)
        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
        monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
        monkeypatch.delenv("UDA_BENCH_OFFLINE")
        threading.Thread(target=server.serve_forever, args=[0.001]).start()
        try:
            yield server
        finally:
            server.shutdown()


@cache
def create_photos(directory_name):
    """Return the files of all domains of a photo benchmark, by path."""
    domains = [
        dataset_spec.photo_directory
        for dataset_spec in DATASET_SPECS.values()
        if dataset_spec.directory_name == directory_name
    ]
    return {
        f"{domain}/{class_name}/0.jpg": encode_image(create_image(label, seed), "JPEG")
        for seed, domain in enumerate(domains)
        for label, class_name in enumerate(PHOTO_CLASSES)
    }


@cache
def create_file(file_name, dataset_name):
    """Return generated content for one file of a dataset in the catalog."""
    dataset_spec = DATASET_SPECS[dataset_name]
    if dataset_spec.directory_name == "domainnet":
        domain = dataset_spec.photo_directory
        return published_files.create_domainnet(domain, PHOTO_CLASSES, PHOTO_CLASSES)[file_name]
    if dataset_spec.photo_directory:
        members = create_photos(dataset_spec.directory_name)
        if file_name.endswith(".zip"):
            return create_zip(members)
        return create_tar(members, "w:gz" if file_name.endswith(".gz") else "w")
    for factory in published_files.DATASET_FACTORIES:
        if published_files.get_dataset_name(factory) == dataset_name and (
            content := factory()[0].get(file_name)
        ):
            return content
    pytest.fail(f"No function in published_files.DATASET_FACTORIES creates {file_name}")


def compute_expected_fingerprint(members):
    lines = sorted(
        f"{path.rpartition('/')[0]} {hashlib.sha256(content).hexdigest()}\n"
        for path, content in members.items()
    )
    return hashlib.sha256("".join(lines).encode()).hexdigest()[:32]
