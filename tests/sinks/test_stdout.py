import errno
import json
import os
import pty
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import anyio
import pytest

from pipeline import Batch, Event, EventType, SinkError
from pipeline.errors import FatalError, ReaderGoneError
from sinks.stdout import PLUGIN
from tests.support.samples import AWKWARD_VALUES, batch, build_sink, counter, gauge

pytestmark = pytest.mark.anyio

EVENT = Event(EventType("test.thing.ended", ""), "c/x", 5, {"cluster": "c"}, {"why": "done"})


def sink_on(file, **table):
    with redirect_stdout(file):
        return build_sink(PLUGIN, **table)


@contextmanager
def both_ends(make=os.pipe):
    reading, writing = make()
    with open(reading, "rb", buffering=0) as reader, open(writing, "w") as writer:
        yield reader, writer


def numbered(count):
    return batch(*((gauge(), number) for number in range(count)))


def values(data):
    return [json.loads(line)["value"] for line in data.splitlines()]


async def read_lines(reader, count):
    data = b""
    while data.count(b"\n") < count:
        await anyio.wait_readable(reader)
        data += reader.read(65536)
    return data


async def test_a_pipe_gets_json_lines():
    series = counter(unit="bytes", host="h")
    with both_ends() as (reader, writer):
        sink = sink_on(writer)
        assert await sink.write(Batch(events=[EVENT])) == 0
        assert await sink.write(batch((series, 5))) == 0
        event, sample = map(json.loads, (await read_lines(reader, 2)).splitlines())
    assert (event["id"], event["attributes"]) == ("c/x/test.thing.ended", {"why": "done"})
    assert sample == {
        "name": "test.thing.calls",
        "labels": {"host": "h"},
        "kind": "counter",
        "unit": "bytes",
        "value": 1005,
        "time": series.seen.time,
        "since": series.seen.time - 1000,
        "delta": 5,
        "rate": 5.0,
    }


@pytest.mark.parametrize(
    ("make", "form", "is_json"), [(pty.openpty, "auto", False), (pty.openpty, "json", True), (os.pipe, "text", False)]
)
async def test_the_format_follows_the_terminal_unless_it_is_set(make, form, is_json):
    with both_ends(make) as (reader, writer):
        await sink_on(writer, format=form).write(batch((gauge(unit="bytes"), 2048)))
        line = await read_lines(reader, 1)
    assert (b'"value":2048' in line, b"2 KiB" in line) == (is_json, not is_json)


async def test_awkward_labels_stay_whole_even_in_a_narrow_encoding(tmp_path):
    samples = batch(*((gauge(name=value), 1) for value in AWKWARD_VALUES))
    for form in ("json", "text"):
        with (tmp_path / form).open("w", encoding="ascii") as file:
            await sink_on(file, format=form).write(samples)
    records = map(json.loads, (tmp_path / "json").read_bytes().splitlines())
    assert [record["labels"]["name"] for record in records] == AWKWARD_VALUES
    assert len(set((tmp_path / "text").read_text("ascii").splitlines())) == len(AWKWARD_VALUES)


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_stuck_reader_holds_up_nothing_and_later_gets_each_line_once(blocking):
    samples = numbered(3000)
    with both_ends() as (reader, writer):
        os.set_blocking(writer.fileno(), blocking)
        sink = sink_on(writer)
        with anyio.move_on_after(0.1) as stuck:
            await sink.write(samples)
        assert stuck.cancelled_caught
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(sink.write, samples)
            assert values(await read_lines(reader, 3000)) == list(range(3000))
        assert os.get_blocking(writer.fileno()) is blocking


def test_a_stuck_reader_does_not_hold_up_the_exit_and_gets_no_torn_line():
    script = """if True:
        import anyio, select
        from sinks.stdout import PLUGIN
        from tests.support.samples import batch, build_sink, gauge

        async def main():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(build_sink(PLUGIN).write, batch(*[(gauge(), 1)] * 5000))
                while select.select([], [1], [], 0)[1]:
                    await anyio.sleep(0.01)
                tasks.cancel_scope.cancel()

        anyio.run(main)
    """
    with both_ends() as (reader, writer):
        subprocess.run(
            [sys.executable, "-c", script], stdout=writer, cwd=Path(__file__).parents[2], check=True, timeout=60
        )
        writer.close()
        data = reader.readall()
    assert data.endswith(b"\n")
    assert 0 < len(values(data)) < 5000


async def test_a_reader_that_has_left_is_no_failure():
    with both_ends() as (reader, writer):
        reader.close()
        with pytest.raises(ReaderGoneError):
            await sink_on(writer).write(numbered(1))


async def test_a_full_disk_is_a_sink_error():
    with open("/dev/full", "w") as full, pytest.raises(SinkError, match="No space left on device"):  # noqa: ASYNC230
        await sink_on(full).write(numbered(1))


async def test_a_retry_goes_on_in_the_middle_of_the_line(tmp_path, monkeypatch):
    room, real_write = [], os.write

    def write(descriptor, data):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(descriptor, data[: room.pop()])

    samples = numbered(50)
    with (tmp_path / "out").open("w") as file:
        sink = sink_on(file)
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", write)
            for size in (130, 7, 1000):
                room.append(size)
                with pytest.raises(SinkError):
                    await sink.write(samples)
        await sink.write(samples)
    assert values((tmp_path / "out").read_bytes()) == list(range(50))


def test_a_closed_stdout_is_named():
    with pytest.raises(FatalError, match="standard output is closed"):
        sink_on(None)
