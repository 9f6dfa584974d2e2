"""What the demo shows on a terminal. All its records would be thousands of lines a second."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pipeline.records import Batch, Point, Series
from pipeline.sink import Sink

_MOST_EVENTS = 2


class Highlights(Sink):
    """Passes on, from each batch: each system's busiest counter, one record for each flag, and a few events."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._sink.running():
            yield

    async def write(self, batch: Batch) -> int:
        chosen: dict[tuple[str, tuple[str, ...] | None], tuple[Series, Point]] = {}
        for series, point in sorted(batch.samples(), key=lambda sample: sample[1].rate or 0):
            system = series.metric.name.partition(".")[0]
            if system != "clustertap" and point.since and (point.rate or point.flags):
                chosen[system, point.flags] = series, point
        frequency = Counter(event.type.name for event in batch.events)
        events = sorted(batch.events, key=lambda event: (not event.type.recurs, frequency[event.type.name]))
        shown = Batch([series for series, _ in chosen.values()], [point for _, point in chosen.values()])
        shown.events = events[:_MOST_EVENTS]
        return await self._sink.write(shown) if shown else 0
