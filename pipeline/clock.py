"""Points in time that survive a step of the wall clock and a restart of the process."""

import os
import time
from functools import cache
from pathlib import Path
from typing import Self

from msgspec import Struct

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


@cache
def _steady_clock_id() -> str:
    """Two readings of the steady clock compare only within one boot and one time namespace."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return os.urandom(16).hex()
    try:
        return boot + os.readlink("/proc/self/ns/time")
    except OSError:  # kernels before 5.6 have no time namespaces
        return boot


def steady_seconds() -> float:
    """Seconds on a clock that never steps."""
    return time.clock_gettime(_STEADY)


class Moment(Struct, frozen=True, array_like=True):
    """One instant, by the wall clock (Unix milliseconds) and by the steady clock that `clock_id` names."""

    wall: int
    steady: float
    clock_id: str = ""

    @classmethod
    def now(cls) -> Self:
        return cls(time.time_ns() // 1_000_000, steady_seconds(), _steady_clock_id())

    def shares_clock(self, other: "Moment") -> bool:
        """If not, the time between the two is only as good as two wall clocks."""
        return self.clock_id == other.clock_id

    def seconds_since(self, earlier: "Moment") -> float:
        """Measured by the steady clock. Across a reboot or two hosts it is the wall clock, and can be negative."""
        if self.shares_clock(earlier):
            return self.steady - earlier.steady
        return (self.wall - earlier.wall) / 1000
