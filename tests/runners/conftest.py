import contextlib

import pytest

from tests import engines


def _param(name):
    return pytest.param(name, marks=pytest.mark.flink if name == "flink" else pytest.mark.runners)


@pytest.fixture(params=[_param(name) for name in ("fn_api", "bundle_based", "prism", "flink")])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[_param(name) for name in ("bundle_based", "prism", "one_key", "flink")])
def live_engine(request):
    """The engines that have TestStream."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[_param(name) for name in ("prism", "one_key", "flink")])
def portable_engine(request):
    """The engines that have TestStream and hold the watermark for a timer."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def fn_api():
    return engines.FN_API_PROCESSES


@pytest.fixture
def bundle_based():
    return engines.BUNDLE_BASED


@pytest.fixture(params=[None, 3], ids=["no shards", "shards"])
def num_shards(request):
    return request.param


@pytest.fixture
def fails_with(caplog):
    """Prism may report a failed bundle as a stuck job. The worker's log has the cause."""

    @contextlib.contextmanager
    def expect(cause):
        with pytest.raises(Exception) as raised:
            yield
        assert cause in str(raised.value) + caplog.text

    return expect
