"""The command line. Each command's module is imported only when it runs, so `--help` answers at once."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence

from pipeline.cli.arguments import UsageError, build_parser
from pipeline.errors import ConfigError, FatalError, ReaderGoneError, SinkError
from pipeline.text import printable

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_CONFIG = 78

_EXIT_CODES = {ConfigError: EXIT_CONFIG, UsageError: EXIT_USAGE, FatalError: EXIT_FAILED, SinkError: EXIT_FAILED}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        command = importlib.import_module(f"pipeline.cli.{arguments.module}")
        code: int = getattr(command, arguments.command)(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 0
    except Exception as raised:
        for error in _leaves(raised):
            if isinstance(error, ReaderGoneError | BrokenPipeError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
                return 0
            if type(error) in _EXIT_CODES:
                print(f"clustertap: {printable(str(error))}", file=sys.stderr)
                return _EXIT_CODES[type(error)]
        raise
    return code


def _leaves(error: Exception) -> Iterator[Exception]:
    if isinstance(error, ExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
