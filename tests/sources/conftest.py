import pytest

from tests.sources.stub import Stub


@pytest.fixture
def stub():
    with Stub() as server:
        yield server
