"""Which devices came, went or were renamed. Pure.

A device is its inode, within one boot: a driver reload gives the same name a new inode, and a rename does the opposite.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline import EventType, Moment
from sources.rdma.catalog.status import ADDED, REMOVED, RENAMED
from sources.rdma.memory import DeviceMemory

FORGET_AFTER_SECONDS = 86400  # until then, the intervals of a device that returns still tile


class Change(Struct, frozen=True):
    type: EventType
    device: str
    attributes: Mapping[str, str] = {}


class Presence(Struct):
    devices: dict[str, DeviceMemory] = {}
    changes: list[Change] = []
    former_names: dict[str, str] = {}  # of the devices that were renamed since the last poll


def compare(before: Mapping[str, DeviceMemory], inodes: Mapping[str, int], boot: str, now: Moment) -> Presence:
    """Match the devices that are listed now with those that are remembered."""
    presence = Presence()
    names = {known.inode: name for name, known in before.items() if known.boot == boot}
    listed = set(inodes.values())
    for name, known in before.items():
        still_there = known.boot == boot and known.inode in listed
        only_rebooted = known.boot != boot and name in inodes
        if not (known.gone_since or still_there or only_rebooted):
            presence.changes.append(Change(REMOVED, name))
        gone_since = known.gone_since or now
        if name not in inodes and now.seconds_since(gone_since) < FORGET_AFTER_SECONDS:
            presence.devices[name] = replace(known, inode=None if still_there else known.inode, gone_since=gone_since)

    for name, inode in inodes.items():
        namesake, former = before.get(name), names.get(inode)
        stayed = former is not None and not before[former].gone_since
        if stayed and former == name:
            presence.devices[name] = before[name]
            continue
        epoch = f"{boot}/{inode}" if former is None else f"{boot}/{inode}/{now.wall}"
        ports = namesake.ports if namesake else {}
        presence.devices[name] = DeviceMemory(boot, inode, epoch, inherited=former is not None, ports=ports)
        if former is not None and stayed:
            presence.former_names[name] = former
            presence.changes.append(Change(RENAMED, name, {"previous_name": former}))
        elif namesake is None or namesake.gone_since or namesake.boot == boot:
            presence.changes.append(Change(ADDED, name))
    return presence
