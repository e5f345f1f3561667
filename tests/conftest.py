import os

import pytest
from hypothesis import HealthCheck, settings

from tests import engines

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

# Google's client libraries would otherwise look for a metadata server.
os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(scope="session")
def prism():
    return engines.prism_engine()


@pytest.fixture(scope="session")
def flink():
    with engines.flink_engine() as engine:
        yield engine


@pytest.fixture
def sink(tmp_path):
    return engines.Sink(tmp_path / "sink")
