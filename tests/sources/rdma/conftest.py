import pytest

from tests.support.tap import Tap


@pytest.fixture
async def tap(tmp_path):
    """The source, on the sysfs root `tmp_path`."""
    (tmp_path / "class").mkdir()
    async with Tap("rdma", {"sysfs": str(tmp_path)}, interval="60s") as tap:
        yield tap
