import pytest

from tests.sources.stub import Clock, Stub


@pytest.fixture
def stub():
    with Stub() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)
