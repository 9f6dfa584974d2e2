"""What the demo shows on a terminal. All its records would be thousands of lines a second."""

import math
import os
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

import anyio

from pipeline.formats.text_lines import human_rate, human_value, pairs_text
from pipeline.io.stdout import StdoutWriter
from pipeline.records import FLAGS, NEW, Batch, Point, Series
from pipeline.sink import Sink

_INTRODUCTION = (
    "Simulated systems, polled every second. A line with >> stages a fault. This is a selection of the records and of"
    " their labels; --all shows everything. Ctrl-C ends it."
)
_WIDE_COLUMNS = 100
_NARROW, _WIDE = (34, 11, 10), (40, 11, 11)  # the widths of a name, a delta and a rate
_BOLD, _DIM, _YELLOW, _CYAN = 1, 2, 33, 36

# The least time between two lines of the same kind.
_RATE_SECONDS = 5.0
_FLAG_SECONDS = 3.0
_EXAMPLE_SECONDS = 55.0

_SHORTEST_MILLISECONDS = 700  # the simulators move in steps, so a rate over a shorter time is far off


class Highlights(Sink):
    """Each system's busiest counter, a record for each flag with what that means, and one event of each type."""

    def __init__(self) -> None:
        self._output = StdoutWriter()
        self._styled = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._shown_at: dict[object, float] = {}
        self._busiest: dict[str, tuple[float, Series, Point]] = {}
        self._explain(_INTRODUCTION)
        self._line("")
        self._row(_DIM, "NAME", "DELTA", "RATE", ["LABELS"])

    def announce(self, fault: str) -> None:
        self._explain(f">> {fault}", _BOLD)

    async def write(self, batch: Batch) -> int:
        for series, point in sorted(_deltas(batch), key=lambda sample: -(sample[1].rate or 0)):
            system = series.metric.name.partition(".")[0]
            if point.flags == (NEW,):  # that happens all the time, so one example will do
                if self._is_due(NEW, _EXAMPLE_SECONDS):
                    self._sample(series, point)
            elif point.flags:
                if self._is_due((system, point.flags), _FLAG_SECONDS):
                    self._sample(series, point)
            elif _is_steady(point) and self._is_busiest(system, series, point) and self._is_due(system, _RATE_SECONDS):
                self._sample(series, point)
        for event in batch.events:
            if self._is_due(event.type.name, _EXAMPLE_SECONDS):
                own = [(name, event.labels[name]) for name in event.type.labels if name in event.labels]
                self._row(_CYAN, event.type.name, "event", "", _words([*own, *event.attributes.items()]))
        await self._output.flush()
        return 0

    def _is_busiest(self, system: str, series: Series, point: Point) -> bool:
        """Return whether this is the system's busiest counter, among this batch and recent ones from other targets."""
        now = anyio.current_time()
        until, leader, best = self._busiest.get(system, (now, series, point))
        if leader is series or now > until or (point.rate or 0) > (best.rate or 0):
            self._busiest[system] = now + _RATE_SECONDS, series, point
            return True
        return False

    def _is_due(self, what: object, seconds: float) -> bool:
        if due := anyio.current_time() - self._shown_at.get(what, -math.inf) > seconds:
            self._shown_at[what] = anyio.current_time()
        return due

    def _sample(self, series: Series, point: Point) -> None:
        metric = series.metric
        delta, rate = "+" + human_value(point.delta or 0, metric.unit), human_rate(point.rate or 0, metric.unit)
        labels = _own_first(dict(series.labels), metric.labels)
        self._row(_YELLOW if point.flags else 0, metric.name, delta, rate, _words(labels))
        for flag in point.flags or ():
            self._explain(f"[{flag}] {FLAGS[flag]}", _YELLOW, indent=2)

    def _row(self, style: int, name: str, delta: str, rate: str, labels: Iterable[str]) -> None:
        """Print a row with each of the labels that fits whole. A name that is too long gets a line of its own."""
        width = shutil.get_terminal_size().columns
        name_width, delta_width, rate_width = _WIDE if width >= _WIDE_COLUMNS else _NARROW
        if len(name) > name_width:
            self._line(name, style)
            name = ""
        line = f"{name:<{name_width}} {delta:>{delta_width}} {rate:>{rate_width}} "
        if not rate and width < _WIDE_COLUMNS:  # an event's details need the room
            line = line.rstrip() + " "
        for label in labels:
            if len(line) + 1 + len(label) <= width:
                line += f" {label}"
        self._line(line.rstrip(), style)

    def _explain(self, text: str, style: int = 0, indent: int = 0) -> None:
        for line in textwrap.wrap(text, max(shutil.get_terminal_size().columns - indent, 20)):
            self._line(" " * indent + line, style)

    def _line(self, text: str, style: int = 0) -> None:
        self._output.add_text(f"\x1b[{style}m{text}\x1b[0m\n" if style and self._styled else f"{text}\n")


def _deltas(batch: Batch) -> Iterator[tuple[Series, Point]]:
    for series, point in batch.samples():
        if point.delta and not series.metric.name.startswith("clustertap."):
            yield series, point


def _is_steady(point: Point) -> bool:
    return point.time - (point.since or point.time) >= _SHORTEST_MILLISECONDS


def _own_first(labels: Mapping[str, str], own: Sequence[str]) -> list[tuple[str, object]]:
    """Return a metric's own labels, which say what it is about, and then those of its target."""
    return [(name, labels[name]) for name in dict.fromkeys([*own, *labels]) if name in labels]


def _words(pairs: Iterable[tuple[str, object]]) -> list[str]:
    return [pairs_text([pair]) for pair in pairs]
