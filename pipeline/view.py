"""What a source declares for `clustertap top`: a table with a row for each of its entities, as data."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct


class ViewColumn(Struct, frozen=True):
    """One column. A cell takes the highest among the series of `metrics` that belong to its row.

    It `shows` a gauge's value, a counter's rate, a counter's growth since `top` began, or the series' `labels`.
    """

    title: str
    metrics: tuple[str, ...]
    shows: Literal["value", "rate", "growth", "labels"] = "value"
    scale: float = 1  # what is shown is the number times this
    template: str = ""  # for `str.format`; by default three digits, as in 12.3k
    names: Mapping[int, str] = {}  # shown in place of these values
    labels: tuple[str, ...] = ()
    # A cell is a fault if its number, before scaling, is above the limit, or below it or all of these gauges.
    fault_above: float | None = None
    fault_below: float | tuple[str, ...] | None = None
    optional: bool = False  # left out where the screen is too narrow, unless it shows a fault


class View(Struct, frozen=True, kw_only=True):
    """A table with a row for each series of the gauge `rows`, which the labels `keys` tell apart.

    A series that lacks the last keys belongs to every row that has its first. Rows with faults come first, in the order
    of the columns that they are in. Growth that has stopped comes after every other fault.
    """

    name: str
    rows: str
    keys: tuple[str, ...]
    columns: tuple[ViewColumn, ...]
    empty: str = ""  # shown in place of the table if the targets answer, and there is no row
    events: Mapping[str, Callable[[Mapping[str, Any]], str]] = {}  # by name; each puts an event's attributes in short
