from contextlib import AsyncExitStack

import pytest

from sinks.otlp import PLUGIN
from tests.sinks.otlp.receiver import Receiver
from tests.support.samples import build_sink


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
async def start(receiver):
    """`await start(**keys)` is a running sink. By default it sends to `receiver`."""
    async with AsyncExitStack() as stack:

        async def started(**keys):
            sink = build_sink(PLUGIN, **{"url": receiver.url, **keys})
            await stack.enter_async_context(sink.running())
            return sink

        yield started
