"""What the tracker remembers of a target between polls."""

import math

from msgspec import Struct

from pipeline.catalog import Kind, Metric
from pipeline.records import Number, ReadInfo, Series

UNRESOLVED = Metric("unresolved", Kind.UNTYPED, "Stands in until the key is next seen and given its name.")
IGNORED = Metric("ignored", Kind.UNTYPED, "Stands in for a key that the source or a filter does not want.")
NEVER_UNCHANGED = math.nan  # no reading equals it


class TrackedSeries(Series, eq=False, gc=False):
    """A series, with the last reading that the tracker had of it."""

    value: Number = 0  # as last sent
    baseline: Number | None = None  # a counter's raw reading, from which its next delta is taken
    unchanged_raw: Number = NEVER_UNCHANGED  # the raw reading that would mean no change and no flag
    ceiling: int = 0  # a whole raw reading below this can be tracked by plain integer arithmetic
    sent: ReadInfo | None = None  # under a heartbeat: the last record's read, if later reads went unsent


class PartState(Struct):
    """The series of one part, by raw key."""

    series: dict[str, TrackedSeries] = {}
    read_info: ReadInfo | None = None  # of its last read
    absent_for: float = 0.0  # seconds of good polls that have lacked the part since then

    def end(self) -> None:
        for series in self.series.values():
            series.ended = True


class Baselines(Struct):
    """All the series of one target, by part."""

    parts: dict[str, PartState] = {}
    read_info: ReadInfo | None = None  # the latest of any part
    far_ahead_since: float | None = None  # by the steady clock: since when its time is over a day ahead; not stored

    def end(self) -> None:
        for part_state in self.parts.values():
            part_state.end()
