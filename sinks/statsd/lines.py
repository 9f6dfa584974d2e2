"""StatsD's lines, in four dialects.

StatsD has no quoting, and Etsy's server drops or replaces all but letters, digits and `_-.;=`, so `a/b` and `a-b`
would become one series. Every other byte is therefore written as `--` and two hex digits, which it leaves alone.
"""

import re
from functools import lru_cache

from pipeline import Kind, Series
from sinks.statsd.config import Dialect

# A hyphen stands for itself unless another or an escape follows, so `--` only ever begins an escape.
_UNSAFE = re.compile(r"[^\w.-]|-(?=[^\w.])", re.ASCII)
_UNSAFE_IN_PATH = re.compile(r"[^\w-]|-(?=\W)", re.ASCII)


def _hex(match: re.Match[str]) -> str:
    return "".join([f"--{octet:02X}" for octet in match[0].encode()])


@lru_cache(maxsize=1024)  # series that arrive together share most of their words
def escape(text: str, in_path: bool = False) -> str:
    """Distinct texts stay distinct. In a path a dot is a separator, so it is escaped too."""
    return (_UNSAFE_IN_PATH if in_path else _UNSAFE).sub(_hex, text)


def template(series: Series, dialect: Dialect, prefix: str) -> bytes:
    """The series' line, with `%r` in place of the number."""
    start = prefix.removesuffix(".") + "." if prefix else ""
    number = ":%r|c" if series.metric.kind is Kind.COUNTER else ":%r|g"
    if dialect == "plain":
        # Always three parts for the name, or the tail of a longer one could be taken for labels.
        parts = [*series.metric.name.split(".", 2), *(word for label in series.labels for word in label)]
        return f"{start}{'.'.join([escape(part, True) for part in parts])}{number}\n".encode()

    name = start + escape(series.metric.name)
    labels = [(escape(label), escape(value)) for label, value in series.labels]
    if dialect == "dogstatsd":
        tags = "|#" + ",".join([f"{label}:{value}" for label, value in labels]) if labels else ""
        return f"{name}{number}{tags}\n".encode()
    separator = ";" if dialect == "graphite" else ","
    tags = "".join([f"{separator}{label}={value}" for label, value in labels])
    return f"{name}{tags}{number}\n".encode()


def gauge_lines(template: bytes, value: float) -> bytes:
    """A signed number would change the gauge by that much, so a negative one follows a 0, in the same packet."""
    if value < 0:
        return template % 0 + template % value
    return template % abs(value)  # -0.0 has a sign too
