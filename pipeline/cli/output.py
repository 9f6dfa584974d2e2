"""Where `report` and `query` write their answer, and in which format."""

import io
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pipeline.cli.arguments import UsageError
from pipeline.cli.streams import say
from pipeline.errors import FatalError, describe_error

_LINES_PER_WRITE = 5000


class Output(NamedTuple):
    path: Path | None  # None for standard output
    form: str


def chosen_outputs(arguments: Namespace, formats: Collection[str]) -> list[Output]:
    """Return each `--output`, or else standard output, with `--format` or else the format that its suffix names."""
    paths: list[Path] = arguments.output or []
    if arguments.format and len(paths) > 1:
        raise UsageError("--format: with several --output, leave it out, as the suffix of each names its format")
    outputs = [Output(path, arguments.format or _format_by_suffix(path, formats)) for path in paths]
    return outputs or [Output(None, arguments.format or "table")]


def _format_by_suffix(path: Path, formats: Collection[str]) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    form = "table" if suffix in ("", "txt") else suffix
    if form not in formats:
        suffixes = ", ".join(".txt" if known == "table" else f".{known}" for known in formats)
        raise UsageError(f"--output: cannot write .{suffix} files; end the name in one of {suffixes}, or give --format")
    return form


def write_lines(output: Output, lines: Iterable[str]) -> None:
    """Write in UTF-8, whatever the locale. Only a table on standard output follows the locale."""
    path, form = output
    if path:
        try:  # without a byte-order mark, Excel reads CSV in the system's legacy code page
            with path.open("w", encoding="utf-8-sig" if form == "csv" else "utf-8") as file:
                file.writelines(f"{line}\n" for line in lines)
        except OSError as error:
            raise FatalError(f"cannot write {path}: {describe_error(error)}") from None
        return
    if form != "table" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    remaining = iter(lines)
    while some := list(islice(remaining, _LINES_PER_WRITE)):
        say(*some)
