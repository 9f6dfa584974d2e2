"""Text that came from a cluster, made safe to encode and to show, and counts in words."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def _percent(match: re.Match[str]) -> str:
    code = ord(match[0])
    octets = bytes([code - 0xDC00]) if 0xDC80 <= code <= 0xDCFF else match[0].encode(errors="surrogatepass")
    return "".join(f"%{octet:02X}" for octet in octets)


def valid_text(text: str | bytes) -> str:
    """Return the text, with whatever is not UTF-8 percent-encoded."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return text if text.isascii() else _SURROGATE.sub(_percent, text)


def printable(text: str) -> str:
    """Return one line that cannot steer a terminal: control characters appear as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def counted(count: int, noun: str) -> str:
    """Return a count with a noun whose plural ends in s, as in `1 record` and `2 records`."""
    return f"{count} {noun}{'s' * (count != 1)}"
