import msgspec
import pytest
from cramjam import zstd

from pipeline.formats.compression import pack, unpack

BLOCK = 128 * 1024
FRAMING = 5  # of MessagePack, around this many bytes


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("size", [0, 1, 300, BLOCK - FRAMING, BLOCK - FRAMING + 1, 20 * BLOCK])
def test_every_frame_is_one_that_zstd_itself_reads(size, compress):
    value = b"x" * size
    packed = pack(value, compress=compress)
    assert msgspec.msgpack.decode(bytes(zstd.decompress(packed))) == unpack(packed, bytes) == value
    if size > 100:
        assert (value in packed) is (not compress and size + FRAMING <= BLOCK)


@pytest.mark.parametrize("compress", [True, False])
def test_a_frame_that_is_cut_short_or_runs_on_is_damaged(compress):
    packed = pack(list(range(40)), compress=compress)
    for damaged in (*(packed[:size] for size in range(len(packed))), packed + b"\0"):
        with pytest.raises(ValueError, match=r"."):
            unpack(damaged, list[int])
