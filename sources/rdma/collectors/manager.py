"""Decides which collectors a host needs, and runs those that are due."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from threading import Lock
from typing import NamedTuple
from weakref import WeakValueDictionary

from pipeline import Context
from sources.rdma.catalog import ethernet, mlx5
from sources.rdma.collectors.base import Collected, Collector
from sources.rdma.collectors.ethernet import EthernetCollector
from sources.rdma.collectors.nldev import JobCollector, OptionalCounterCollector, ResourceCollector
from sources.rdma.collectors.pcie import PcieCollector
from sources.rdma.config import RdmaConfig
from sources.rdma.kernel.calls import Kernel, find_kernel
from sources.rdma.kernel.netlink import DeviceIndexes
from sources.rdma.reader_pool import read_all
from sources.rdma.sysfs.device import DeviceReader
from sources.rdma.sysfs.layout import Layout

_LATE = "not read in time, so it is left out; if that lasts, look for firmware errors in dmesg, or raise timeout"


class PartName(NamedTuple):
    """The name of a part, which as text is `<device>/<port>/<kind>/<interface>`. What does not apply is empty."""

    device: str
    port: str = ""
    kind: str = ""
    interface: str = ""

    def __str__(self) -> str:
        return "/".join(self)


class _Wanted(NamedTuple):
    name: PartName
    hardware: Hashable  # what it reads; of the collectors that want the same, only the first runs
    build: Callable[[], Collector]


class CollectorManager:
    def __init__(self, config: RdmaConfig, context: Context) -> None:
        self._config = config
        self._interval = context.interval
        self._ethtool_period = config.ethtool_interval - context.interval / 2  # so that jitter skips no poll
        self._kernel: Kernel | None = None
        self._indexes: DeviceIndexes | None = None
        self._layouts: dict[str, Layout] = {}
        self._collectors: dict[PartName, tuple[Hashable, Collector]] = {}
        self._results: dict[PartName, Collected] = {}
        self._locks: WeakValueDictionary[Hashable, Lock] = WeakValueDictionary()  # a rename frees no stuck read

    async def collect(
        self, devices: Mapping[str, DeviceReader], answering: set[str], seconds: float
    ) -> dict[PartName, Collected]:
        """Return a result for each part of the `answering` devices. One that was not due repeats its last result.

        A device whose files hang is left alone: ethtool would hang on it too, and hold the network lock meanwhile.
        """
        layouts = {name: device.layout for name, device in devices.items() if device.layout}
        if layouts != self._layouts:
            self._layouts = layouts
            self._rebuild(devices)
        active = {name: collector for name, (_, collector) in self._collectors.items() if name.device in answering}
        due = {name: collector for name, collector in active.items() if name not in self._results or collector.is_due()}
        results = await read_all(due, seconds)
        for result in self._results.values():
            result.repeated = True
        self._results |= {name: results.get(name) or Collected(problem=_LATE) for name in due}
        return {name: self._results[name] for name in active}

    def close(self) -> None:
        """Drop the collectors, and with them their descriptors. The next `collect` makes new ones."""
        self._layouts, self._collectors, self._results = {}, {}, {}

    def _rebuild(self, devices: Mapping[str, DeviceReader]) -> None:
        if self._kernel is None and (kernel := find_kernel(self._config.sysfs)):
            self._kernel, self._indexes = kernel, DeviceIndexes(kernel)
        if self._indexes:
            self._indexes.forget()
        before, self._collectors, taken = self._collectors, {}, set()
        # An adapter comes before a Soft-RoCE device that runs on top of it.
        for device, layout in sorted(self._layouts.items(), key=lambda item: (not item[1].function, item[0])):
            for name, hardware, build in self._wanted(device, devices[device], layout):
                if (key := (name.kind, hardware)) in taken:
                    continue
                taken.add(key)
                if name in before and before[name][0] == hardware:
                    self._collectors[name] = before[name]
                else:
                    collector = build()
                    collector.lock = self._locks.setdefault(key, Lock())
                    self._collectors[name] = hardware, collector
                    self._results.pop(name, None)
        self._results = {name: result for name, result in self._results.items() if name in self._collectors}

    def _wanted(self, device: str, reader: DeviceReader, layout: Layout) -> Iterator[_Wanted]:
        """Yield a device's collectors. A virtual function has no link of its own; its physical function reports it."""
        for function in () if layout.virtual else list(layout.functions)[:1]:
            build = partial(PcieCollector, function, self._interval)
            yield _Wanted(PartName(device, kind=PcieCollector.kind), function, build)
        if self._kernel and self._indexes:
            yield from self._of_netlink((self._kernel, self._indexes, device, reader.path), reader.inode, layout)
            if self._config.ethtool != "off" and not layout.virtual:
                yield from self._of_ethtool(self._kernel, device, layout)

    def _of_netlink(
        self, common: tuple[Kernel, DeviceIndexes, str, str], inode: int, layout: Layout
    ) -> Iterator[_Wanted]:
        device = common[2]
        if self._config.resources:
            yield _Wanted(PartName(device, kind=ResourceCollector.kind), inode, partial(ResourceCollector, *common))
            for port in layout.interfaces if layout.driver == mlx5.DRIVER.name else ():
                build = partial(OptionalCounterCollector, *common, int(port))
                yield _Wanted(PartName(device, port, OptionalCounterCollector.kind), (inode, port), build)
        if self._config.jobs:
            yield _Wanted(PartName(device, kind=JobCollector.kind), inode, partial(JobCollector, *common))

    def _of_ethtool(self, kernel: Kernel, device: str, layout: Layout) -> Iterator[_Wanted]:
        everything = self._config.ethtool == "all"
        for port, interfaces in layout.interfaces.items():
            for each in interfaces:
                if everything or each.driver in ethernet.TABLES:
                    build = partial(EthernetCollector, kernel, each, self._ethtool_period, everything=everything)
                    yield _Wanted(PartName(device, port, EthernetCollector.kind, each.name), each, build)
