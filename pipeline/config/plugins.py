"""Finds sources, sinks, simulators and reports by entry point. Each is imported only when it is asked for."""

import pkgutil
from typing import Any, Literal, NamedTuple

from pipeline.config import entry_points

PluginKind = Literal["sources", "sinks", "simulators", "flags", "reports"]


class CommandFlag(NamedTuple):
    """A command-line flag that stands for a config table, or for a key in one.

    Flags have an entry point of their own, so that `--help` need not import any source or sink.
    """

    name: str
    table: str  # such as "sources.yarn"
    help: str
    key: str = ""  # none: the flag takes no value
    metavar: str = ""
    repeats: bool = False
    default: bool = False  # this sink is used when none is named
    types: tuple[str, ...] = ()  # if `table` is only a section: it sets its key in those of these that are named
    read_help: str = ""  # if set, the commands that read topics back take it; with no `help`, only those do


def names(group: PluginKind) -> list[str]:
    return sorted(entry_points.in_group(f"clustertap.{group}"))


def load(group: PluginKind, name: str) -> Any:
    return pkgutil.resolve_name(entry_points.in_group(f"clustertap.{group}")[name])


def flags() -> list[CommandFlag]:
    return [flag for name in reversed(names("flags")) for flag in load("flags", name)]


def default_sink() -> str:
    return next(flag.table.partition(".")[2] for flag in flags() if flag.default)
