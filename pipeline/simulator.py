"""The contract of a simulator: a seeded model that serves a system's real wire format and knows its true totals."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from pipeline.records import Labels, Number


class Site(Struct, frozen=True):
    """Where a simulator serves. Its servers take ports from `port` up, ten at most; 0 means any free ones."""

    directory: Path
    host: str = "127.0.0.1"
    port: int = 0


class Simulator(ABC):
    """What an entry point in the group `clustertap.simulators` refers to, under its source's name.

    Its counters move only in `advance` and `inject`, so a test can hold them still around its first and last poll.
    Its clocks and uptimes run by themselves.
    """

    faults: ClassVar[tuple[str, ...]] = ()  # what `inject` takes; each passes by itself within a few seconds
    demo_script: ClassVar[tuple[tuple[float, str], ...]] = ()  # seconds into the demo, and the fault to stage then

    @abstractmethod
    def __init__(self, seed: int) -> None: ...

    @abstractmethod
    def serve(self, site: Site) -> AbstractAsyncContextManager[dict[str, object]]:
        """Serve until the block ends. Gives the config table with which the real source polls it."""

    @abstractmethod
    def advance(self, seconds: float) -> None:
        """Do that much work."""

    @abstractmethod
    def inject(self, fault: str) -> str:
        """Stage a fault, and say in a sentence what happened."""

    @abstractmethod
    def growth(self) -> Mapping[tuple[str, Labels], Number]:
        """How much each counter has truly grown since `serve` began, by metric name and labels (`host` aside)."""

    def event_ids(self) -> set[str]:
        """The ids of the events that no poller may miss, however its polls fall."""
        return set()
