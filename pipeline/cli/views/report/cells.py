"""A report's values as people read them, for the text and the page alike."""

from fractions import Fraction
from itertools import pairwise
from typing import Any

from pipeline.analysis.period import Period
from pipeline.analysis.report import Report, ReportColumn, ReportTable
from pipeline.analysis.trust import FIGURE_FLAGS
from pipeline.formats.text_lines import human_value
from pipeline.util.text import printable

_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def show(value: Any, column: ReportColumn, period: Period) -> str:
    if value is None:
        return "-"
    match column.kind:
        case "number" if column.divisor == 1 and isinstance(value, int):
            return f"{value:,}"
        case "number":
            hundredths = round(Fraction(value) * 100 / column.divisor)  # a float would lose a large integer's digits
            return f"{'-' * (hundredths < 0)}{abs(hundredths) // 100:,}.{abs(hundredths) % 100:02}"
        case "money":
            return f"{value:,f}"
        case "ratio":
            return f"{value:.1%}"
        case "duration":
            return _duration(value)
        case "time":
            return period.show(value)
        case "flags":
            return printable(" ".join(value))
    return printable(value) or "(none)"


def _duration(seconds: float) -> str:
    """Format a minute or more in two whole units, as in `1 min 2 s` or `3 h 20 min`."""
    for (large, large_name), (small, small_name) in pairwise(_TIME_UNITS):
        if round(seconds) >= large:
            whole, rest = divmod(round(seconds / small), large // small)
            return f"{whole:,} {large_name}" + f" {rest} {small_name}" * bool(rest)
    return human_value(seconds, "seconds")


def is_numeric(column: ReportColumn) -> bool:
    return column.kind not in ("text", "time", "flags")


def shown_total(table: ReportTable, period: Period) -> list[str]:
    """Return the cells of a table's total, of which the first says that it is one."""
    cells = [
        "" if value is None else show(value, column, period)
        for value, column in zip(table.total or (), table.columns, strict=True)
    ]
    return [cells[0] or "Total", *cells[1:]]


def period_text(report: Report, period: Period) -> str:
    first = period.day_of(report.start).replace(day=1)
    if (report.start, report.end) == Period(zone=period.zone).bounds(first, whole_month=True):
        return f"{first:%B %Y} ({period.zone})"
    return f"{period.show(report.start)} to {period.show(report.end)} ({period.zone})"


def flag_meanings(report: Report) -> dict[str, str]:
    """Return the meaning of each flag that the report's figures have."""
    used = {
        flag
        for table in report.tables
        for index, column in enumerate(table.columns)
        if column.kind == "flags"
        for row in (*table.rows, *filter(None, [table.total]))
        for flag in row[index]
    }
    meanings = {**FIGURE_FLAGS, **report.flags}
    return {flag: meanings.get(flag, "A record behind the figure has this flag.") for flag in sorted(used)}
