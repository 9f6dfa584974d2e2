"""Records for a terminal that is too narrow for a line each: samples go under a heading that has their labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rich.cells import cell_len

from pipeline.formats.text_lines import clock_time, event_line, human_rate, human_value, pairs_text, sample_line
from pipeline.records import Batch, Labels, Point, Series
from pipeline.util.text import printable


def fits(batch: Batch, width: int) -> bool:
    """Return whether each record's usual line fits in `width`."""
    samples = (sample_line(one.metric.name, one.labels, one.metric.unit, point) for one, point in batch.samples())
    events = (event_line(one.type.name, one.labels.items(), one.time, one.attributes) for one in batch.events)
    return all(cell_len(line) <= width for lines in (samples, events) for line in lines)


def lines(batch: Batch, width: int) -> Iterator[str]:
    """Yield the events, and then the samples of each set of labels. A line breaks only between labels or figures."""
    for event in batch.events:
        details = _words([*sorted(event.labels.items()), *event.attributes.items()])
        yield from _wrapped([clock_time(event.time), printable(event.type.name), *details], width)
    groups: defaultdict[Labels, list[list[str]]] = defaultdict(list)
    for series, point in batch.samples():
        groups[series.labels].append(_cells(series, point))
    for labels, rows in sorted(groups.items(), key=lambda group: _place(group[0])):
        yield from _wrapped(_words(labels), width)
        name_width, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
        for name, *figures in rows:
            padded = [" " + text.rjust(cells) for text, cells in zip(figures, widths, strict=True)]
            if name_width + sum(map(len, padded)) + len(padded) + 2 <= width:
                yield " ".join([f"  {name:<{name_width}}", *padded]).rstrip()
            else:
                yield from _wrapped([f"  {name}", *(f" {text}" for text in figures if text)], width)


def _place(labels: Labels) -> tuple[Labels, int, Labels]:
    """Order headings so that one with further labels, as an info metric has, follows the plain one."""
    return labels[:1], len(labels), labels


def _cells(series: Series, point: Point) -> list[str]:
    unit = series.metric.unit
    return [
        printable(series.metric.name),
        human_value(point.value, unit),
        "" if point.delta is None else "+" + human_value(point.delta, unit),
        "" if point.rate is None else human_rate(point.rate, unit),
        f"[{printable(','.join(point.flags))}]" if point.flags else "",
    ]


def _words(pairs: Iterable[tuple[str, object]]) -> list[str]:
    return [pairs_text([pair]) for pair in pairs]


def _wrapped(words: Iterable[str], width: int) -> Iterator[str]:
    """Join words into lines. `textwrap` would break a quoted value at its spaces."""
    line = ""
    for word in words:
        if line and cell_len(f"{line} {word}") > width:
            yield line
            line = f"    {word.lstrip()}"
        else:
            line = f"{line} {word}" if line else word
    yield line
