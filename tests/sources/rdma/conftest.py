import pytest

from sources.rdma.simulator.kernel_writer import KernelWriter
from tests.support.tap import Tap


@pytest.fixture
async def tap(tmp_path):
    """The source, on the sysfs root `tmp_path`."""
    (tmp_path / "class").mkdir(exist_ok=True)
    async with Tap("rdma", {"sysfs": str(tmp_path)}, interval="60s") as tap:
        yield tap


@pytest.fixture
def kernel(tmp_path):
    """Writes the replies of ethtool and RDMA netlink for the tree at `tmp_path`."""
    return KernelWriter(tmp_path)


@pytest.fixture
def tap_with(tmp_path):
    """Makes the source with further keys."""
    return lambda **keys: Tap("rdma", {"sysfs": str(tmp_path), "ethtool_interval": "0s", **keys})


@pytest.fixture(autouse=True)
def _short_probe(monkeypatch):
    monkeypatch.setattr("sources.rdma.probe.WATCH_SECONDS", 0)
