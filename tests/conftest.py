import os
import socket

import pytest
from hypothesis import HealthCheck, settings

import beam_dataflow.transforms.coders  # noqa: F401 (before Beam, whose import would install a log handler)
from tests import engines, stores

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=5000)
settings.load_profile("quick")

# Google's and Amazon's client libraries would otherwise look for a metadata server.
os.environ["NO_GCE_CHECK"] = os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def prism():
    return engines.prism_engine()


@pytest.fixture(scope="session")
def one_key():
    return engines.one_key_prism_engine()


@pytest.fixture(scope="session")
def flink():
    with engines.flink_engine() as engine:
        yield engine


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with stores.s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(params=[pytest.param("s3", marks=pytest.mark.runners), "gs", "hdfs"])
def store(request, monkeypatch, tmp_path_factory, no_network):
    # As in a new process, no pipeline has given the file systems any options.
    monkeypatch.setattr("apache_beam.io.filesystems.FileSystems._pipeline_options", None)
    if request.param == "s3":
        yield stores.S3(request.getfixturevalue("s3_endpoint"))
    elif request.param == "gs":
        yield stores.Gcs(monkeypatch)
    else:
        yield stores.Hdfs(monkeypatch, tmp_path_factory.mktemp("hdfs"))
    assert not no_network


@pytest.fixture
def sink(tmp_path):
    return engines.Sink(tmp_path / "sink")


@pytest.fixture
def no_network(monkeypatch):
    """Refuses every name and address but loopback. Gives the list of those that were asked for."""
    refused = []

    def only_loopback(real, host_of):
        def guarded(*args, **kwargs):
            if (host := host_of(*args)) not in ("localhost", "127.0.0.1", "::1"):
                refused.append(host)
                raise OSError(f"This test has no network, and {host} is not loopback.")
            return real(*args, **kwargs)

        return guarded

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    lookup = only_loopback(socket.getaddrinfo, lambda host, *_: host)
    connect = only_loopback(socket.socket.connect, lambda _, address: address[0])
    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    monkeypatch.setattr(socket.socket, "connect", connect)
    return refused
