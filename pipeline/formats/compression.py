"""Encodes stored values as MessagePack, in a zstd frame.

A frame can also hold its data as it is, in one raw block (RFC 8878, section 3.1.1.2). Such a frame is written and read
here without the codec, which is imported on first use. So a node agent does without its 2 MiB.
"""

from typing import TypeVar

import msgspec

T = TypeVar("T")

_FRAME_HEADER = bytes.fromhex("28b52ffd 00 38")  # the magic number, no optional fields, and a window of 128 KiB
_HEAD_BYTES = len(_FRAME_HEADER) + 3
_MAX_BLOCK_BYTES = 128 * 1024


def pack(value: object, *, compress: bool = True) -> bytes:
    """Encode a value. One that is too large for a raw block is always compressed."""
    data = msgspec.msgpack.encode(value)
    if not compress and len(data) <= _MAX_BLOCK_BYTES:
        return _raw_frame_head(len(data)) + data
    from cramjam import zstd

    return bytes(zstd.compress(data, level=1))


def unpack(packed: bytes, shape: type[T]) -> T:
    """Decode what `pack` returned as a `shape`. Raises `ValueError` if the data is damaged."""
    data = packed[_HEAD_BYTES:]
    if len(data) > _MAX_BLOCK_BYTES or packed[:_HEAD_BYTES] != _raw_frame_head(len(data)):
        data = _decompress(packed)
    try:
        return msgspec.msgpack.decode(data, type=shape)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def _raw_frame_head(size: int) -> bytes:
    """Return what comes before the data. A block's header is its size, its type (0 is raw), and 1 for the last."""
    return _FRAME_HEADER + (size << 3 | 1).to_bytes(3, "little")


def _decompress(packed: bytes) -> bytes:
    from cramjam import DecompressionError, zstd

    try:
        # The copy matters: a `msgspec.Raw` that points into cramjam's own buffer corrupts the heap.
        return bytes(zstd.decompress(packed))
    except DecompressionError as error:
        raise ValueError(str(error)) from None
