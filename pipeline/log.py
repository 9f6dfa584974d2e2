"""Logs go to stderr, as text or JSON, and a lasting fault is said once."""

import logging
import sys
import time
from collections.abc import Mapping

import msgspec

from pipeline.clock import steady_seconds
from pipeline.text import printable, valid_text

log = logging.getLogger("clustertap")

_REPEAT_AFTER_SECONDS = 300
_MOST_LINES = 20  # about one thing, within that time


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
        level, message = record.levelname.lower(), valid_text(record.getMessage())
        trace = valid_text(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            line = {"time": when, "level": level, "message": message}
            return msgspec.json.encode(line | {"traceback": trace} if trace else line).decode()
        return f"{when} {level:<7} {printable(message)}\n{trace}".rstrip("\n")


def configure(level: str = "info", form: str = "text") -> None:
    """Libraries stay silent: they log each retry, and whole URLs. What matters of that reaches us as an error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(form == "json"))
    logging.raiseExceptions = False  # a closed stderr is no reason to stop
    logging.getLogger().handlers = [logging.NullHandler()]
    log.handlers = [handler]
    log.setLevel(level.upper())


class Troubles:
    """The faults of one target or sink, by subject. Each is logged when it starts or changes, and when it ends."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._logged: dict[str, str] = {}
        self._recent: dict[str, float] = {}  # so that a fault that flaps is not logged at every turn

    def report(self, subject: str, message: str, bug: BaseException | None = None) -> None:
        if self._logged.get(subject) == message:
            return
        now = steady_seconds()
        self._recent = {line: at for line, at in self._recent.items() if now - at < _REPEAT_AFTER_SECONDS}
        line = ": ".join(filter(None, (self._owner, subject, message)))
        if line not in self._recent and len(self._recent) < _MOST_LINES:
            self._logged[subject], self._recent[line] = message, now
            log.log(logging.ERROR if bug else logging.WARNING, "%s", line, exc_info=bug)

    def clear(self, subject: str) -> None:
        if self._logged.pop(subject, None) is not None:
            log.info("%s: recovered", ": ".join(filter(None, (self._owner, subject))))

    def set_all(self, faults: Mapping[str, str]) -> None:
        for subject in self._logged.keys() - faults.keys():
            self.clear(subject)
        for subject, message in faults.items():
            self.report(subject, message)


def describe_bug(error: Exception) -> str:
    return f"unexpected {type(error).__name__}, which is a bug"
