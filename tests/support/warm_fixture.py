"""The fixtures of `warm.py`, for a conftest to import. The server itself must not import pytest."""

import pytest

from tests.support.warm import WarmServer


@pytest.fixture(scope="session")
def warm_server(tmp_path_factory):
    with WarmServer(tmp_path_factory.mktemp("warm")) as server:
        yield server


@pytest.fixture
def warm(warm_server):
    yield warm_server
    warm_server.end_jobs()
