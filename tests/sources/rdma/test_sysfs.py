"""What keeps the source harmless on a host: exclusion, pauses, hung reads, and the budget of descriptors.

A named pipe stands in for hung firmware: opening it blocks until a writer comes.
"""

import errno
import os
import resource
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import pytest

from sources.rdma.catalog import mlx5, standard
from sources.rdma.sysfs import files
from sources.rdma.sysfs.device import DeviceReader
from tests.sources.rdma.trees import add_device, find, growth, port
from tests.support.tap import Tap
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.anyio

COUNTERS = port(counters={"port_xmit_packets": 1, "symbol_error": 1})


@pytest.fixture
def reads(monkeypatch):
    """The path of each read of a counter or state file."""
    paths = []
    pread = os.pread

    def spy(descriptor, *arguments):
        paths.append(Path(os.readlink(f"/proc/self/fd/{descriptor}")))
        return pread(descriptor, *arguments)

    monkeypatch.setattr(os, "pread", spy)
    return paths


@contextmanager
def hung(*devices):
    pipes = [device.directory / "ports/1/counters/symbol_error" for device in devices]
    for pipe in pipes:
        pipe.unlink()
        os.mkfifo(pipe)
    try:
        yield
    finally:
        for pipe in pipes:
            writer = os.open(pipe, os.O_RDWR)
            pipe.unlink()
            pipe.write_text("1\n")
            os.close(writer)


def add_devices(root, count, files=COUNTERS):
    return [add_device(root, files, f"mlx5_{n}", pci_address=f"0000:{n:02x}:00.0") for n in range(count)]


def reader_threads():
    return sum(thread.name == "rdma" for thread in threading.enumerate())


async def test_an_excluded_device_is_never_read(tmp_path, reads):
    wanted, _ = add_device(tmp_path, COUNTERS), add_device(tmp_path, COUNTERS, "mlx5_bond_0")
    async with Tap("rdma", {"sysfs": str(tmp_path), "exclude_devices": ["*_bond_*"]}) as tap:
        assert {record["labels"]["device"] for record in await tap.poll()} == {"mlx5_0"}
    assert {path.is_relative_to(wanted.directory) for path in reads} == {True}


async def test_mlx5_is_read_from_one_snapshot_of_its_firmware(tmp_path, tap, reads):
    add_device(tmp_path, port(hw=dict.fromkeys(["duplicate_request", "lifespan", "rx_write_requests"], 1)))
    await tap.poll()
    assert [path.name for path in reads if "hw_counters" in path.parts] == ["rx_write_requests", "duplicate_request"]


@pytest.mark.parametrize("text", ["", "N/A (no PMA)", "-1", "1.5", "1_0", "0x10", str(2**64), "9" * 100, "\0"])
async def test_a_bad_file_is_no_sample_and_the_next_delta_covers_the_gap(tmp_path, tap, text):
    device = add_device(tmp_path, COUNTERS)
    await tap.poll()
    device.write(port(counters={"symbol_error": text, "port_xmit_packets": 3}))
    records = await tap.poll()
    assert find(records, "port.symbol_errors") is None
    assert growth(records, "port.transmit_packets") == (2, [])
    assert tap.problems["mlx5_0/ports/1/counters"].startswith("cannot read symbol_error: ")
    device.write(port(counters={"symbol_error": 8}))
    assert growth(await tap.poll(), "port.symbol_errors") == (7, [])
    assert tap.problems == {}


async def test_a_counter_that_the_device_never_had_is_one_log_line_and_no_problem(tmp_path, tap, caplog):
    add_device(tmp_path, port(counters={"port_xmit_packets": 1, "symbol_error": "N/A (no PMA)"}))
    for _ in range(3):
        assert find(await tap.poll(), "port.transmit_packets")
        assert tap.problems == {}
    assert caplog.text.count("mlx5_0/ports/1/counters: cannot read symbol_error") == 1


def test_a_file_that_keeps_failing_is_tried_less_and_less_often(tmp_path, monkeypatch):
    attempts = []

    def refuse(*_):
        attempts.append(now)
        raise OSError(errno.EINVAL, "Invalid argument")

    (tmp_path / "counter").write_text("7\n")
    file = files.SysfsFile(str(tmp_path / "counter"))
    monkeypatch.setattr(files, "steady_seconds", lambda: now)
    with monkeypatch.context() as broken:
        broken.setattr(os, "pread", refuse)
        for now in range(0, 4000, 10):  # noqa: B007 (the clock reads it)
            assert (file.read(10), file.error) == (None, "Invalid argument")
    pauses = [later - earlier for earlier, later in pairwise(attempts)]
    assert pauses == [10, 10, 20, 40, 80, 160, 320, 640, 900, 900, 900]
    now += 900
    assert (file.read(10), file.error) == (7, "")


async def test_a_directory_that_cannot_be_listed_costs_only_itself(tmp_path, tap):
    device = add_device(tmp_path, {"ports/1/counters/port_xmit_packets": 7})
    (device.directory / "ports/1/hw_counters").symlink_to("hw_counters")
    assert find(await tap.poll(), "port.transmit_packets")["value"] == 7
    assert tap.problems == {"mlx5_0/ports/1/hw_counters": "cannot list it: Too many levels of symbolic links"}


async def test_a_file_that_is_replaced_is_seen(tmp_path, tap):
    device = add_device(tmp_path, COUNTERS)
    os.utime(device.directory / "ports/1/counters", (0, 0))  # so that the change is in another tick of the clock
    await tap.poll()
    (tmp_path / "new").write_text("6\n")
    (tmp_path / "new").rename(device.directory / "ports/1/counters/symbol_error")
    assert growth(await tap.poll(), "port.symbol_errors") == (5, [])


def test_a_scan_that_is_only_due_sees_new_labels_and_opens_no_counter_again(tmp_path, monkeypatch):
    directory, opened, now = add_device(tmp_path, COUNTERS).directory, [], 0
    (directory / "fw_ver").write_text("1\n")
    monkeypatch.setattr("sources.rdma.sysfs.device.steady_seconds", lambda: now)
    reader = DeviceReader(str(directory), directory.stat().st_ino, 10, threading.Lock())
    assert reader.read().ports["1"].plan.labels["firmware"] == "1"
    (directory / "fw_ver").write_text("2\n")
    now, original = 600, os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(Path(path).name) or original(path, *rest))
    reading = reader.read().ports["1"]
    assert (reading.plan.labels["firmware"], reading.values["counters/symbol_error"]) == ("2", 1)
    assert {"fw_ver", "symbol_error"}.intersection(opened) == {"fw_ver"}


async def test_values_of_a_successor_are_not_taken_for_the_device_that_was_listed(tmp_path):
    device = add_device(tmp_path, COUNTERS)
    listed = DeviceReader(str(device.link), device.link.stat().st_ino, 10, threading.Lock())
    assert listed.read().ports
    device.remove()
    device.add(COUNTERS)
    assert not listed.read().ports


async def test_hung_devices_hold_up_no_other_and_pile_up_no_threads(tmp_path):
    *stuck, healthy = add_devices(tmp_path, 6)
    async with Tap("rdma", {"sysfs": str(tmp_path), "timeout": "3s"}) as tap:
        with hung(*stuck):
            await tap.poll()
            stuck[0].link.rename(stuck[0].link.with_name("renamed"))
            for packets in range(2, 12):
                healthy.write(port(counters={"port_xmit_packets": packets}))
                records = await tap.poll()
                assert growth(records, "port.transmit_packets") == (1, [])
            assert [find(records, "device.up", device=name)["value"] for name in ("renamed", "mlx5_5")] == [0, 1]
            assert tap.problems.keys() == {"renamed", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_4"}
            await async_wait_until(lambda: reader_threads() <= len(stuck) + 1, what="one thread a hung device")

        async def all_is_well():
            await tap.poll()
            return not tap.problems

        await async_wait_until(all_is_well)
        await async_wait_until(lambda: reader_threads() <= 1, what="the threads to end")


async def test_slow_devices_are_read_side_by_side(tmp_path, monkeypatch):
    """One after the other they would take twice the timeout."""
    add_devices(tmp_path, 64)
    read = DeviceReader.read
    monkeypatch.setattr(DeviceReader, "read", lambda device: time.sleep(0.125) or read(device))
    async with Tap("rdma", {"sysfs": str(tmp_path), "timeout": "4s"}) as tap:
        await tap.poll()
    assert tap.problems == {}


def test_a_hung_read_does_not_block_shutdown(tmp_path, program):
    stuck, _ = add_devices(tmp_path, 2)
    with hung(stuck):
        agent = program("run", "--rdma", "--sysfs", tmp_path, "--interval", "100ms")
        agent.wait_until(lambda: len(agent.records("rdma.port.transmit_packets")) > 10, what="polls at 100 ms")
        assert agent.stop() == 0
    assert agent.log.count("mlx5_0: not read in time") == 1


async def test_descriptors_are_closed_when_a_device_goes(tmp_path, tap):
    def open_files():
        links = []
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):
                links.append(descriptor.readlink())
        return [link for link in links if link.is_relative_to(tmp_path)]

    device = add_device(tmp_path, COUNTERS)
    await tap.poll()
    assert open_files()
    device.remove()
    await tap.poll()
    await async_wait_until(lambda: not open_files(), timeout=10)


@pytest.fixture
def limit_of_1024_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    files._spare_descriptors.cache_clear()
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    files._spare_descriptors.cache_clear()


async def test_256_virtual_functions(tmp_path, limit_of_1024_descriptors, tap):
    hw_counters = {file: 1 for file in mlx5.DRIVER.port if not file.startswith("vport_")}
    first = add_device(tmp_path, port(hw=hw_counters, counters=dict.fromkeys(standard.COUNTERS, 1)))
    for number in range(1, 256):
        function = first.link.with_name(f"mlx5_{number}")
        function.mkdir()
        (function / "ports").symlink_to(first.directory / "ports")
    await tap.poll()
    first.write(port(hw=dict.fromkeys(hw_counters, 2), counters=dict.fromkeys(standard.COUNTERS, 2)))
    grown = [record for record in await tap.poll() if record.get("delta")]
    assert len(grown) == 256 * (len(hw_counters) + len(standard.COUNTERS))
    assert tap.problems == {}
