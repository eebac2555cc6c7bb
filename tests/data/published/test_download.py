"""Downloads, from a loopback server that imitates each public host."""

import socket
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import ZipFile

import pytest

from tests.support import published_files
from tests.support.dataset_server import (
    FAULTS,
    LOOPBACK,
    create_file,
    create_photos,
    serve_datasets,
)
from tests.support.published_files import create_parquet, create_zip, write_files
from uda_bench import DataStore, UserError
from uda_bench.data.images.decoding import ResizeSpec
from uda_bench.data.published.datasets import DATASET_SPECS
from uda_bench.data.published.discovery import locate_dataset

DOWNLOADABLE_DATASETS = [
    name for name, dataset_spec in DATASET_SPECS.items() if dataset_spec.distributions[0].files
]
SYNSIGNS_ARCHIVE = "synthetic_data.zip"
SHORT_RUN = "--steps 2 --batch-size 4 --device cpu --precision float32"


@pytest.fixture
def server(monkeypatch):
    with serve_datasets(monkeypatch) as server:
        yield server


@pytest.fixture
def add_dataset(server, monkeypatch):
    return lambda name: server.add_dataset(name, monkeypatch)


def load_dataset(name, data_directory="data"):
    return DataStore(data_directory).copy_with_resize(ResizeSpec(8, 8)).load(name)


def list_files(data_directory="data"):
    paths = Path(data_directory).rglob("*")
    return sorted(path.name for path in paths if path.is_file() and path.name != ".lock")


def set_faults(server, sources, fault="404"):
    """Make the last file of each source fail, so that its other files are downloaded first."""
    server.faults = {urls[-1]: fault for _, urls in sources}


@pytest.mark.parametrize("name", DOWNLOADABLE_DATASETS)
@pytest.mark.parametrize("fault", ["404", "html", "half"])
def test_each_source_downloads_when_all_earlier_sources_fail(server, add_dataset, name, fault):
    sources, fingerprints = add_dataset(name), set()
    for index, (distribution, urls) in enumerate(sources):
        set_faults(server, sources[:index], fault)
        data_directory, server.requested_urls = Path(f"data{index}"), []
        dataset = load_dataset(name, data_directory)
        assert server.requested_urls[-1] == urls[-1]
        assert locate_dataset(data_directory, DATASET_SPECS[name])[0] == distribution
        assert dataset.caveat == distribution.caveat
        file_names = sorted(file.name for file in distribution.files)
        assert list_files(data_directory) == file_names or all(
            name.endswith((".jpg", ".png", "labelling.txt")) for name in list_files(data_directory)
        )
        fingerprints.add(dataset.fingerprint)
    assert len(sources) >= (1 if name.startswith("domainnet/") else 2)
    assert len(fingerprints) == 1


@pytest.mark.parametrize("name", DOWNLOADABLE_DATASETS)
def test_a_mirror_replaces_the_public_hosts_for_each_distribution(
    server, add_dataset, monkeypatch, name
):
    add_dataset(name)
    monkeypatch.setenv("UDA_BENCH_MIRROR", f"{server.url}/")
    dataset_spec = DATASET_SPECS[name]
    for index, distribution in enumerate(dataset_spec.distributions):
        for prefix in (f"/{dataset_spec.directory_name}/", "/"):
            server.bodies = {
                server.url + prefix + file.name: create_file(file.name, name)
                for file in distribution.files
            }
            data_directory = Path(f"data{index}-{len(prefix)}")
            load_dataset(name, data_directory)
            assert locate_dataset(data_directory, dataset_spec)[0] == distribution
    assert {urlsplit(url).hostname for url in server.requested_urls} == {LOOPBACK}


def test_a_mirror_may_contain_a_commit_archive(server, add_dataset, monkeypatch):
    _, [url] = add_dataset("office31/dslr")[-1]
    mirror_url = f"{server.url}/office31/DDC-transfer-learning-{url.rpartition('/')[2]}"
    server.bodies = {mirror_url: server.bodies[url]}
    monkeypatch.setenv("UDA_BENCH_MIRROR", server.url)
    assert load_dataset("office31/dslr").caveat is None


@pytest.mark.parametrize("name", ["synsigns", "cifar10", "officehome/art", "visda/train"])
@pytest.mark.parametrize("fault", FAULTS)
def test_total_failure_keeps_nothing_and_names_file_and_directory(server, add_dataset, name, fault):
    server.faults = {url: fault for _, urls in add_dataset(name) for url in urls}
    with pytest.raises(UserError, match="its download failed") as raised:
        load_dataset(name)
    dataset_spec = DATASET_SPECS[name]
    file_name = dataset_spec.distributions[0].files[0].name
    assert f"Put {file_name} in {Path('data', dataset_spec.directory_name)}" in str(raised.value)
    assert len(str(raised.value).splitlines()) == 2
    assert list_files() == []


def test_a_dataset_is_downloaded_once(server, add_dataset):
    _, urls = add_dataset("usps")[0]
    assert load_dataset("usps").fingerprint == load_dataset("usps").fingerprint
    assert server.requested_urls == list(urls)


def test_the_drive_resource_key_is_sent(server, add_dataset):
    add_dataset("officehome/art")
    load_dataset("officehome/art")
    [url] = server.requested_urls
    assert "resourcekey=0-2SNWq0CDAuWOBRRBL7ZZsw" in url


@pytest.mark.parametrize(
    ("path", "content", "reason"),
    [
        ("dslr/bus/0.jpg", b"Modified", "content fingerprint mismatch"),
        ("dslr/bus/1.jpg", b"Added", "7 files, expected 6"),
        ("../../../../0.jpg", b"", "has an unsafe path"),
    ],
)
def test_a_modified_commit_archive_is_rejected(server, add_dataset, path, content, reason):
    *drive_sources, (_, [url]) = add_dataset("office31/dslr")
    set_faults(server, drive_sources)
    archive = ZipFile(BytesIO(server.bodies[url]))
    members = {name: archive.read(name) for name in archive.namelist()}
    root = archive.namelist()[0].partition("/")[0]
    server.bodies[url] = create_zip(members | {f"{root}/data/Office31/{path}": content})
    with pytest.raises(UserError, match=f"github.com: .*{reason}"):
        load_dataset("office31/dslr")
    assert not list(Path().rglob("*.jpg"))


def test_a_parquet_domain_that_is_a_path_is_rejected(server, add_dataset):
    *earlier_sources, (_, [url]) = add_dataset("officehome/art")
    set_faults(server, earlier_sources)
    row = {"image": {"bytes": b"Image"}, "domain": "../../..", "label": 0}
    server.bodies[url] = create_parquet([row], ["bus"])
    with pytest.raises(UserError, match=r"huggingface\.co: .* corrupt"):
        load_dataset("officehome/art")
    assert not list(Path().rglob("*.jpg"))


def test_a_snapshot_adds_only_the_missing_domains(server, add_dataset):
    set_faults(server, add_dataset("office31/dslr")[:-1])
    write_files({"0.jpg": b"The user's file"}, Path("data/office31/amazon/bus"))
    Path("data/office31/dslr").mkdir()
    assert len(load_dataset("office31/dslr").train) == 2
    assert Path("data/office31/amazon/bus/0.jpg").read_bytes() == b"The user's file"
    assert sorted(path.name for path in Path("data/office31").glob("[!.]*")) == [
        "amazon",
        "dslr",
        "webcam",
    ]


def test_files_of_a_killed_download_are_ignored_and_deleted(server, add_dataset):
    add_dataset("office31/dslr")
    content = create_photos("office31")["dslr/bus/0.jpg"]
    write_files({"0.jpg": content}, Path("data/office31/.download/extracted/dslr/bus"))
    assert load_dataset("office31/dslr").caveat is None
    assert list_files() == ["domain_adaptation_images.tar.gz"]


def test_a_directory_at_the_output_path_is_named_and_kept(add_dataset):
    add_dataset("svhn")
    write_files({"notes.txt": b"Text"}, Path("data/svhn/train_32x32.mat"))
    with pytest.raises(UserError, match=r"train_32x32\.mat cannot be written"):
        load_dataset("svhn")
    assert list_files() == ["notes.txt"]


def test_a_local_file_with_a_different_checksum_is_used_and_marked(server, add_dataset):
    add_dataset("mnistm")
    content = create_file("mnist_m.tar.gz", "mnistm") + bytes(8)
    write_files({"mnist_m.tar.gz": content}, Path("data", "mnistm"))
    assert load_dataset("mnistm").caveat == "mnist_m.tar.gz has another checksum"
    assert server.requested_urls == []


def test_the_readme_commands_run_from_an_empty_data_directory(add_dataset, cli):
    for name in ("synsigns", "gtsrb", "usps", "mnist"):
        add_dataset(name)
    for command in (
        f"run --method se --pair synsigns-gtsrb {SHORT_RUN}",
        f"run --method consensus-teacher --pair usps-mnist --protocol standard {SHORT_RUN}",
        "table --published -o table.tex",
        f"compare --methods source-only,se,dwt-mec --pairs usps-mnist --trials 2 {SHORT_RUN}",
    ):
        status, _, errors = cli(command)
        assert status == 0, errors
    assert "not the official copy" not in Path("table.tex").read_text()


def test_synsigns_falls_back_to_the_sample_until_the_full_set_exists(
    server, add_dataset, cli, monkeypatch
):
    set_faults(server, add_dataset("synsigns")[:-1])
    add_dataset("gtsrb")
    dataset_spec = replace(DATASET_SPECS["synsigns"], image_counts={"train": 100_000})
    monkeypatch.setitem(DATASET_SPECS, "synsigns", dataset_spec)
    status, _, errors = cli(f"run --method se --pair synsigns-gtsrb {SHORT_RUN}")
    assert status == 0
    assert "Warning: The download of the full synsigns failed (www.dropbox.com: HTTP 404" in errors
    assert "10 train images where the full set has 100,000" in cli("table")[1]

    server.faults, server.requested_urls = {}, []
    errors = cli("data get synsigns")[2]
    assert "Using a sample of synsigns" in errors
    assert f"put {SYNSIGNS_ARCHIVE} in" in errors
    assert server.requested_urls == []

    write_files(published_files.create_synsigns()[0], Path("data/synsigns"))
    assert "sample" not in cli("data get synsigns")[2]
    assert locate_dataset(Path("data"), dataset_spec)[1] == [
        Path("data/synsigns", SYNSIGNS_ARCHIVE)
    ]


def test_a_missing_source_is_reported_before_the_target_is_downloaded(server, add_dataset, cli):
    add_dataset("gtsrb")
    status, _, errors = cli("run --method se --pair synsigns-gtsrb")
    assert status == 2
    assert SYNSIGNS_ARCHIVE in errors
    assert server.bodies.keys().isdisjoint(server.requested_urls)


def test_offline_mode_sends_no_request(server, cli, monkeypatch):
    monkeypatch.setenv("UDA_BENCH_OFFLINE", "1")
    assert "UDA_BENCH_OFFLINE" in cli("data get mnist")[2]
    assert server.requested_urls == []


@pytest.mark.parametrize("pair", ["usps-mnist", "synsigns-gtsrb"])
def test_no_network_gives_a_short_message_that_names_the_embedded_pair(server, cli, pair):
    with socket.socket() as closed_port:
        closed_port.bind((LOOPBACK, 0))
        server.url = f"http://{LOOPBACK}:{closed_port.getsockname()[1]}"
        status, _, errors = cli(f"run --method se --pair {pair}")
    assert (status, len(errors.splitlines())) == (2, 2)
    assert "no connection" in errors
    assert "fonts-optdigits" in errors


def test_a_mirror_without_a_scheme_is_reported(server, monkeypatch):
    monkeypatch.setenv("UDA_BENCH_MIRROR", "datasets")
    with pytest.raises(UserError, match="not an http or https URL"):
        load_dataset("usps")
