"""The present value of every series, as a scrape shows it.

Invariants:
- A counter's value is a total that the tracker stores with its baselines. So it goes on through a reload, a restart
  and a handover, where a sum kept here would start again, and hide from Prometheus what was counted in between.
- A counter is served only while its lease is held. Two members that both served it would make one series jump
  between two values, and Prometheus takes each fall for a reset.
- Writes go on while a scrape or a sweep is paused, so both walk a list of the entries that is replaced, and never
  changed.
"""

from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import chain

from msgspec import Struct

from pipeline import (
    SATURATED,
    Batch,
    Kind,
    Lease,
    Number,
    Series,
    SeriesCache,
    TimeSlice,
    prometheus_name,
    saturation_series,
    steady_seconds,
)
from sinks.prometheus import exposition

LINGER_SECONDS = 300.0  # how long an ended counter is still served, so that its last delta is scraped
_LINES_PER_CHUNK = 500


class _PageEntry(Struct, gc=False):
    """One line of the page. It belongs to a name and labels, so a new `Series` object for those takes it over."""

    identity: bytes
    header: bytes  # of its family
    series: Series
    value: Number = 0


class _Family(Struct):
    """The entries of one metric, by identity."""

    header: bytes
    entries: dict[bytes, _PageEntry] = {}


class Registry:
    def __init__(self, *, lifetime: bool = False) -> None:
        """With `lifetime`, a counter starts at the system's own reading, and otherwise at 0."""
        self.wanted: Callable[[Series], bool] = lambda _: True
        self._lifetime = lifetime
        self._families: dict[str, _Family] = {}
        self._page: list[_PageEntry] | None = None  # all entries in order, until one comes or goes
        self._entries = SeriesCache(self._entry_for)
        self._saturated: dict[bytes, _PageEntry] = {}

    def update(self, batch: Batch) -> list[Series]:
        """Take in a batch. Return the series of the samples that were left out, as another metric has their name."""
        entries, saturated, counter, lifetime = self._entries, self._saturated, Kind.COUNTER, self._lifetime
        clashing = []
        for series, point in batch.samples():
            entry = entries[series]
            if entry is None:
                clashing.append(series)
            elif series.metric.kind is not counter:
                entry.value = point.value
            else:
                if not lifetime:
                    entry.value = series.total
                else:
                    entry.value = point.value if series.lifetime is None else series.lifetime
                if point.flags and SATURATED in point.flags:
                    saturated[entry.identity] = entry
                elif saturated:
                    saturated.pop(entry.identity, None)
        return clashing

    async def render(self) -> AsyncGenerator[bytes, None]:
        """Yield the page in chunks."""
        time_slice, header = TimeSlice(), b""
        for entries in self._chunks():
            lines = []
            for entry in self._current(entries):
                if entry.header is not header:
                    lines.append(header := entry.header)
                lines.append(b"%b %r\n" % (entry.identity, entry.value))
            yield b"".join(lines)
            await time_slice.maybe_yield()
        if stuck := [entry.series for entry in self._current(list(self._saturated.values())) if not entry.series.ended]:
            marks = list(map(saturation_series, stuck))
            yield exposition.header(marks[0].metric) + b"".join(exposition.identity(mark) + b" 1\n" for mark in marks)

    async def sweep(self) -> None:
        """Free the entries of series that are filtered out, or have ended and are no longer served."""
        time_slice = TimeSlice()
        for entries in self._chunks():
            for entry in entries:
                if not self.wanted(entry.series) or (entry.series.ended and not self._current([entry])):
                    self._remove(entry)
            await time_slice.maybe_yield()

    def _remove(self, entry: _PageEntry) -> None:
        name = prometheus_name(entry.series.metric)
        del self._families[name].entries[entry.identity]
        if not self._families[name].entries:
            del self._families[name]
        self._entries.pop(entry.series, None)
        self._saturated.pop(entry.identity, None)
        self._page = None

    def _chunks(self) -> Iterator[list[_PageEntry]]:
        """Return the entries in the order of the page, which keeps each family together."""
        if self._page is None:
            self._page = list(chain(*(family.entries.values() for _, family in sorted(self._families.items()))))
        page = self._page
        return (page[start : start + _LINES_PER_CHUNK] for start in range(0, len(page), _LINES_PER_CHUNK))

    def _current(self, entries: list[_PageEntry]) -> list[_PageEntry]:
        """Return the entries that a scrape shows now. This is the hot path of a scrape."""
        now, wanted, counter = steady_seconds(), self.wanted, Kind.COUNTER
        held: dict[Lease, bool] = {}
        current = []
        for entry in entries:
            series, seen = entry.series, entry.series.seen
            if seen is None or not wanted(series):
                continue
            if series.metric.kind is counter:
                if seen.lease not in held:
                    held[seen.lease] = seen.lease.is_held()
                until = seen.moment.steady + LINGER_SECONDS if series.ended else seen.stale_at
                if held[seen.lease] and now <= until:
                    current.append(entry)
            elif now <= seen.stale_at and not series.ended:
                current.append(entry)
        return current

    def _entry_for(self, series: Series) -> _PageEntry | None:
        """Return None if another metric has the same line, as `a.b_c.d` and `a.b.c_d` do. A repeat spoils a scrape."""
        name = prometheus_name(series.metric)
        if name not in self._families:
            self._families[name] = _Family(exposition.header(series.metric))
        family, identity = self._families[name], exposition.identity(series)
        if (entry := family.entries.get(identity)) is None:
            entry = family.entries[identity] = _PageEntry(identity, family.header, series)
            self._page = None
        if entry.series.metric.name != series.metric.name:
            return None
        entry.series = series
        return entry
