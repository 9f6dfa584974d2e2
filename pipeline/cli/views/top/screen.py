"""Lays out one frame. All text is `Text`, never a string, so that rich reads no markup in what a cluster sent."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.table import Table
from rich.text import Text

from pipeline.cli.views.top.board import HISTORY_POINTS, SeriesRow
from pipeline.cli.views.top.keyboard import Selection
from pipeline.clock import Moment
from pipeline.formats import text_lines
from pipeline.records import NEW, Event, Labels
from pipeline.status import TargetStatus
from pipeline.util.text import printable
from pipeline.view import View

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = ("cyan", "green", "magenta", "blue", "bright_cyan", "bright_green", "bright_magenta")
_NUMBER_WIDTH = 11
_MIN_WIDTH_FOR_TOTAL = 110
_MAX_FAILING_LINES = 3
_SHORTEST_VALUE = 15  # cut further, a label says nothing; the last ones fall off the line instead


def line(*parts: str | Text | tuple[str, str]) -> Text:
    """Join parts into a line that is cut, and never wrapped."""
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def heading(targets: Sequence[TargetStatus], series: int, width: int) -> list[Text]:
    """Return a summary line, one line for all healthy targets, and a line each for the first few failing ones."""
    up = sum(target.up is True for target in targets)
    failing = sorted((target for target in targets if target.up is False or target.problems), key=lambda t: bool(t.up))
    noun = "target" if len(targets) == 1 else "targets"
    summary = line(
        ("clustertap top", "bold"),
        f"  {text_lines.clock_time(Moment.now().wall)}  ",
        (f"{up:,} of {len(targets):,} {noun} up", "green" if up == len(targets) else "bold yellow"),
        f"  {series:,} series",
    )
    if len(failing) > _MAX_FAILING_LINES:
        summary.append(f"  {len(failing):,} in trouble", "bold red")
    healthy = [target for target in targets if target.up is not False and not target.problems]
    return [summary, _healthy_targets(healthy, width), *map(_failing_target, failing[:_MAX_FAILING_LINES])]


def warning_lines(warnings: Sequence[str], width: int) -> list[Text]:
    """Wrap the warnings and do not cut them, since each ends with its fix."""
    lines = [text for warning in warnings for text in textwrap.wrap(printable(f"! {warning}"), max(width, 1))]
    return [line((text, "yellow")) for text in lines]


def _healthy_targets(targets: Sequence[TargetStatus], width: int) -> Text:
    """List each target with the duration of its last poll or, if they do not fit, each source with its slowest."""
    groups = {target.name: [target] for target in targets}
    if sum(len(name) + 12 for name in groups) > width:
        groups = {}
        for target in targets:
            groups.setdefault(target.source, []).append(target)
    summary = line()
    for name, members in groups.items():
        polled = [target.duration for target in members if target.up]
        summary.append("● ", "green" if polled else "dim")
        summary.append(printable(name) + (f" x{len(members)}" if len(members) > 1 else ""))
        summary.append(f" {text_lines.human_value(round(max(polled), 4), 'seconds') if polled else 'waiting'}  ", "dim")
    summary.rstrip()
    return summary


def _failing_target(target: TargetStatus) -> Text:
    if target.up is False:
        return line((f"✕ {printable(target.name)} ", "bold red"), (printable(target.error or "down"), "red"))
    subject, problem = next(iter(target.problems.items()))
    return line((f"! {printable(target.name)} ", "bold yellow"), (printable(f"{subject}: {problem}"), "yellow"))


def table(rows: Sequence[tuple[SeriesRow, Labels]], width: int) -> Table:
    """Lay out a header, and a line for each row with the labels given."""
    trend_width = max(6, min(HISTORY_POINTS, (width - 48) // 5))
    numbers = ["NOW", "TOTAL"] if width >= _MIN_WIDTH_FOR_TOTAL else ["NOW"]
    text_width = width - trend_width - len(numbers) * (_NUMBER_WIDTH + 1) - 2
    longest = max((cell_len(row.series.metric.name) for row, _ in rows), default=20)
    name_width = max(1, min(longest, text_width * 3 // 5))
    labels_width = max(1, text_width - name_width)

    grid = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="reverse")
    for title, cells in (("METRIC", name_width), ("LABELS", labels_width), ("TREND", trend_width)):
        grid.add_column(title, width=cells, no_wrap=True)
    for title in numbers:
        grid.add_column(title, width=_NUMBER_WIDTH, no_wrap=True, justify="right")
    for row, labels in rows:
        colour = _COLOURS[sum(row.system.encode()) % len(_COLOURS)]
        name = Text(shorten(printable(row.series.metric.name), name_width))
        name.stylize(colour, 0, len(row.system))
        trend = Text(sparkline((row.history or [])[-trend_width:]).rjust(trend_width), colour)
        grid.add_row(name, _flags_and_labels(row, labels, labels_width), trend, *_numbers(row)[: len(numbers)])
    return grid


def _numbers(row: SeriesRow) -> list[Text]:
    """Return the cells for a counter's rate and value, or for a gauge's value."""
    unit, point = row.series.metric.unit, row.point
    value = text_lines.human_value(point.value, unit)
    if not row.is_counter:
        return [Text(value), Text()]
    rate = Text("-", "dim") if point.rate is None else Text(text_lines.human_rate(point.rate, unit), "bold")
    return [rate, Text(value, "dim")]


def _flags_and_labels(row: SeriesRow, labels: Labels, width: int) -> Text:
    cell = Text()
    for flag in row.flags:
        cell.append(flag, "green" if flag == NEW else "bold black on yellow").append(" ")
    width -= cell.cell_len
    in_full = text_lines.pairs_text(labels)
    return cell.append(in_full if cell_len(in_full) <= width else _values_within(labels, width))


def _values_within(labels: Labels, width: int) -> str:
    """Fit the labels' values into `width`, by shortening the longest first."""
    values = [printable(value) for _, value in labels]
    lengths = [cell_len(value) for value in values]
    limit = width
    while limit > _SHORTEST_VALUE and sum(min(length, limit) + 1 for length in lengths) - 1 > width:
        limit -= 1
    return " ".join(shorten(value, limit) for value in values)


def shorten(text: str, width: int) -> str:
    """Fit text into `width` by cutting out its middle, since names and ids tend to differ at the end."""
    if cell_len(text) <= width:
        return text
    tail = max(0, width) // 2
    return f"{set_cell_size(text, max(0, width - tail - 1))}…{set_cell_size(text[::-1], tail)[::-1]}"


def sparkline(values: Sequence[float]) -> str:
    """Draw values as bars. The scale starts at 0, so that a steady rate looks steady."""
    low, high = min([0, *values]), max([0, *values])
    return "".join(_BARS[round((value - low) / (high - low or 1) * (len(_BARS) - 1))] for value in values)


def event_lines(events: Sequence[Event], views: Sequence[View], width: int) -> list[Text]:
    """Return a horizontal rule, and a line for each event."""
    lines = [line(("─" * width, "dim"))] if events else []
    summaries = {name: summary for view in views for name, summary in view.events.items()}
    for event in events:
        named = event.entity.split("/")
        when = text_lines.clock_time(event.time)
        if summary := summaries.get(event.type.name):
            details = printable(summary(event.attributes))
        else:
            details = text_lines.pairs_text(pair for pair in event.attributes.items() if pair[1] not in named)
        name, entity = printable(event.type.name), printable(event.entity)
        lines.append(line((when, "dim"), " ", (name, "yellow"), f" {entity} ", (details, "dim")))
    return lines


def footer(summary: str, selection: Selection, keys: Sequence[str]) -> Text:
    """Return the last line: what is shown and the keys that work, or the filter while it is typed."""
    if selection.typing:
        return line(("filter: ", "bold"), selection.filter, ("█", "dim"), ("  Enter keeps it, Esc clears it", "dim"))
    filtered = f" with {selection.filter!r}" if selection.filter else ""
    return line((summary + filtered, "bold"), ("  " + "  ".join(keys), "dim"))
