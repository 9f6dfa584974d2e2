import pytest

from tests.sources.yarn.fake import FakeManager
from tests.support.tap import Tap


@pytest.fixture
def rm():
    with FakeManager() as manager:
        yield manager


@pytest.fixture
async def tap(rm):
    async with Tap("yarn", {"urls": [rm.url]}, interval="1m") as polling:
        yield polling


@pytest.fixture
def show(rm, tap):
    """`await show(*reports)` polls with these as the applications, from stored state, and gives the records."""

    async def poll(*reports):
        rm.apps = list(reports)
        await tap.restart()
        return await tap.poll()

    return poll
