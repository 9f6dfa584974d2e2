import logging

import pytest

from tests.pipeline.world import World


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


@pytest.fixture
def logged(caplog):
    """`logged()` is the messages so far."""
    caplog.set_level(logging.INFO, "clustertap")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "clustertap"]
