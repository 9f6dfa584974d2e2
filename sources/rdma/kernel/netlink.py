"""A client of RDMA netlink (nldev), the interface behind the `rdma` tool. Any user may send these requests.

Queue pairs are counted and never listed: listing them costs mlx5 a firmware command for each one.
The framing of messages and attributes is that of all netlink, and `fec` uses it too.
"""

import os
import struct
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from enum import IntEnum
from functools import lru_cache

from pipeline import valid_text
from sources.rdma.kernel.calls import Kernel

HEADER = struct.Struct("IHH8x")  # length, type and flags; then a sequence number and a port, which stay 0
ATTRIBUTE = struct.Struct("HH")  # length and type
NLDEV = 5 << 10
NLMSG_ERROR, NLMSG_DONE = 2, 3
NLM_F_REQUEST, NLM_F_DUMP = 0x1, 0x300
NLA_F_NESTED = 0x8000
_TYPE_MASK = 0x3FFF  # the upper bits are flags

Attributes = Mapping[int, bytes]


class Command(IntEnum):
    """The kernel's `RDMA_NLDEV_CMD_*`."""

    GET = 1
    RES_GET = 9
    RES_MR_GET = 13
    RES_PD_GET = 14
    STAT_GET = 17
    RES_CTX_GET = 22
    STAT_GET_STATUS = 24


class Attr:
    """The kernel's `RDMA_NLDEV_ATTR_*`. Each entry of a list has the number after that of its list."""

    DEV_INDEX = 1
    DEV_NAME = 2
    PORT_INDEX = 3
    RES_SUMMARY = 15
    RES_SUMMARY_ENTRY_NAME = 17
    RES_SUMMARY_ENTRY_CURR = 18
    RES_PID = 28
    RES_KERN_NAME = 29
    RES_MR = 40
    RES_MRLEN = 45
    RES_PD = 46
    RES_PDN = 60
    RES_CTXN = 64
    STAT_HWCOUNTERS = 80
    STAT_HWCOUNTER_ENTRY_NAME = 82
    STAT_HWCOUNTER_ENTRY_VALUE = 83
    RES_CTX = 86
    STAT_HWCOUNTER_DYNAMIC = 95


_DUMPS = {Command.GET, Command.RES_MR_GET, Command.RES_PD_GET, Command.RES_CTX_GET}


@lru_cache(maxsize=1024)  # each poll sends the same ones
def encode_request(command: Command, device: int | None = None, port: int | None = None) -> bytes:
    body = encode_numbers({Attr.DEV_INDEX: device, Attr.PORT_INDEX: port})
    return encode_message(NLDEV | command, body, dump=command in _DUMPS)


def request(kernel: Kernel, command: Command, device: int | None = None, port: int | None = None) -> Iterator[bytes]:
    """Send an nldev request, and yield the bodies of its reply as `read_reply` does."""
    yield from read_reply(kernel.rdma_netlink(encode_request(command, device, port)), dump=command in _DUMPS)


def encode_message(kind: int, body: bytes, *, dump: bool = False) -> bytes:
    return HEADER.pack(HEADER.size + len(body), kind, NLM_F_REQUEST | (NLM_F_DUMP if dump else 0)) + body


def encode_attribute(kind: int, value: bytes) -> bytes:
    return ATTRIBUTE.pack(ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def encode_numbers(given: Mapping[int, int | None]) -> bytes:
    """Encode a 32-bit attribute for each value that is not None."""
    return b"".join(struct.pack("HHI", 8, kind, value) for kind, value in given.items() if value is not None)


def read_reply(datagrams: Generator[bytes, None, None], *, dump: bool = False) -> Iterator[bytes]:
    """Yield the body of each message of a reply, or raise the kernel's error as `OSError`."""
    with closing(datagrams):
        for datagram in datagrams:
            offset = 0
            while offset < len(datagram):
                length, kind, _ = HEADER.unpack_from(datagram, offset)
                body = datagram[offset + HEADER.size : offset + length]
                if kind in (NLMSG_ERROR, NLMSG_DONE):  # a dump reports its error in NLMSG_DONE
                    if code := -int.from_bytes(body[:4], sys.byteorder, signed=True):
                        raise OSError(code, os.strerror(code))
                    return
                yield body
                if not dump:
                    return
                offset += max(length + 3 & ~3, HEADER.size)


def attributes(body: bytes) -> Attributes:
    return dict(_split(body))


def entries(body: bytes, list_type: int) -> Iterator[Attributes]:
    """Yield the attributes of each entry of a message's list."""
    return (dict(_split(entry)) for kind, entry in _split(attributes(body).get(list_type, b"")) if kind)


def number(value: bytes) -> int:
    return int.from_bytes(value, sys.byteorder)


def text(value: bytes) -> str:
    return valid_text(value.partition(b"\0")[0])


def _split(body: bytes) -> Iterator[tuple[int, bytes]]:
    offset, end, unpack = 0, len(body) - 3, ATTRIBUTE.unpack_from
    while offset < end:
        length, kind = unpack(body, offset)
        yield kind & _TYPE_MASK, body[offset + 4 : offset + length]
        offset += (length + 3 & ~3) or 4


class DeviceIndexes:
    """Maps the names of devices to the indexes by which netlink knows them, from one listing for all."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._indexes: dict[str, int] | None = None

    def get(self, name: str) -> int | None:
        if (indexes := self._indexes) is None:
            listed = map(attributes, request(self._kernel, Command.GET))
            indexes = self._indexes = {text(each[Attr.DEV_NAME]): number(each[Attr.DEV_INDEX]) for each in listed}
        return indexes.get(name)

    def forget(self) -> None:
        """Make the next look-up list the devices again."""
        self._indexes = None
