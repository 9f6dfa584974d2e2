"""Made-up records of the last day for `--demo`: a small fleet with a failing cable, a pause storm and a degraded slot.

The simulator would have to be polled for a day, so this is a smaller model that writes the records itself.
"""

import random
from collections.abc import Iterator
from itertools import product

import msgspec

from pipeline import Moment

_POLL_SECONDS = 600  # a real poller's interval would make too many records for a quick look
_POLLS = 144
_POLLS_PER_JOB = 30
_HOSTS, _DEVICES = 6, 4
_SPEED = 50 * 10**9  # bytes a second

# The polls in which a port has a fault, by the numbers of its host and device.
_FAILING_CABLE = {(2, 3): range(70, 120)}
_RETRAINED = {(2, 3): range(90, 120)}
_DEGRADED_SLOT = {(5, 2): range(115, _POLLS + 1)}
_PAUSE_STORM = {(3, 1): range(40, 46)}
_PAUSED = {(1, 1): range(41, 46), (4, 1): range(41, 46)}


def records(seed: int) -> Iterator[bytes]:
    chance = random.Random(seed)
    step = _POLL_SECONDS * 1000
    first = (Moment.now().wall // step - _POLLS) * step
    for host, device in product(range(1, _HOSTS + 1), range(_DEVICES)):
        totals: dict[str, int] = {}
        for poll in range(_POLLS + 1):
            time = first + poll * step
            gauges, rates = _reading((host, device), poll, chance)
            for name, value in gauges.items():
                yield _record(name, host, device, poll, kind="gauge", time=time, value=value)
            for name, rate in rates.items():
                delta = round(rate * _POLL_SECONDS)
                totals[name] = totals.get(name, 0) + delta
                growth = {"since": time - step, "delta": delta, "rate": delta / _POLL_SECONDS} if poll else {}
                yield _record(name, host, device, poll, kind="counter", time=time, value=totals[name], **growth)


def _reading(port: tuple[int, int], poll: int, chance: random.Random) -> tuple[dict[str, int], dict[str, float]]:
    """Return a port's gauges, and the growth a second of its counters."""
    cable, retrained, slot, storm, paused = (
        poll in fault.get(port, ()) for fault in (_FAILING_CABLE, _RETRAINED, _DEGRADED_SLOT, _PAUSE_STORM, _PAUSED)
    )
    gauges = {
        "port.state": 4,
        "port.link_info": 1,
        "port.speed_bytes_per_second": _SPEED // 4 if retrained else _SPEED,
        "pcie.width_lanes": 4 if slot else 16,
        "pcie.max_width_lanes": 16,
        "pcie.slot_max_width_lanes": 16,
        "device.jobs": 1,
        "device.other_processes": 0,
        "job.info": 1,
    }
    rates = {
        "port.transmit_bytes": _SPEED * chance.uniform(0.5, 0.8) / (4 if retrained or slot or storm or paused else 1),
        "ethernet.crc_errors": cable * chance.uniform(0.5, 3),
        "ethernet.transmit_pause_seconds": storm * chance.uniform(0.85, 0.95),
        "ethernet.receive_pause_seconds": paused * chance.uniform(0.6, 0.8),
    }
    return gauges, rates


def _record(name: str, host: int, device: int, poll: int, **fields: object) -> bytes:
    labels = {"device": f"mlx5_{device}", "host": f"gpu-{host:02}"}
    if name.startswith("job."):
        labels["hpc_job"] = str(4700 + 2 * (poll // _POLLS_PER_JOB) + (host > _HOSTS // 2))
    elif name.startswith(("port.", "ethernet.")):
        labels["port"] = "1"
    if name == "port.link_info":
        labels["port_guid"] = f"a088:c203:{host:04x}:{device:04x}"
    return msgspec.json.encode({"name": f"rdma.{name}", "labels": labels, **fields})
