import anyio
import pytest

from pipeline import SinkConfig
from pipeline.delivery.queue import MemoryQueue
from pipeline.delivery.sink_worker import SinkWorker
from pipeline.filters import Pattern
from tests.pipeline.world import on_jumping_clock
from tests.support.batches import Keeper, event, samples


def test_a_worker_retries_until_its_sink_returns_and_a_bug_is_no_end(caplog):
    class Buggy(Keeper):
        async def write_records(self, records):
            if 1000 < anyio.current_time() < 1010:
                raise KeyError
            return await super().write_records(records)

    async def scenario():
        sink = Buggy()
        worker = SinkWorker(sink, SinkConfig(), MemoryQueue("test"))
        async with anyio.create_task_group() as tasks:
            await tasks.start(worker.run, Buggy)
            sink.down = True
            worker.queue.put(samples(1))
            await anyio.sleep(3000)
            assert (worker.queue.status.up, worker.queue.status.error) == (False, "down")
            sink.down = False
            await anyio.sleep(6)
            assert (worker.queue.status.up, sink.times()) == (True, [1])
            sink.down = True
            worker.queue.put(samples(2))
            await worker.stop(anyio.current_time() + 4)
        assert (anyio.current_time(), worker.queue.status.backlog) == (3010, 1)

    on_jumping_clock(scenario)
    assert "unexpected KeyError" in caplog.text


@pytest.mark.parametrize("first_takes", [0, 14, 15, 16])
def test_each_write_has_its_own_time_before_it_counts_as_stalled(first_takes):
    takes = [first_takes, 20]

    class Slow(Keeper):
        async def write_records(self, records):
            if len(takes) == 2:
                worker.queue.put(samples(2))
            await anyio.sleep(takes.pop(0))
            return await super().write_records(records)

    async def scenario():
        nonlocal worker
        worker, ups = SinkWorker(Slow(), SinkConfig(), MemoryQueue("test")), []
        async with anyio.create_task_group() as tasks:
            await tasks.start(worker.run, Slow)
            worker.queue.put(samples(1))
            for moment in (14, 16, 21, 500):
                await anyio.sleep_until(first_takes + moment)
                ups.append(worker.queue.status.up)
            await worker.stop(anyio.current_time() + 4)
        assert (ups, worker.sink.times()) == ([True, False, True, True], [1, 2])

    worker = None
    on_jumping_clock(scenario)


@pytest.mark.parametrize(
    ("writes", "seconds_apart", "good_records", "up"),
    [(3, 8, 0, False), (2, 3600, 0, True), (10, 1, 0, True), (10, 8, 1, True)],
    ids=["lasting", "two bad records", "a burst", "in part"],
)
def test_a_sink_that_goes_on_rejecting_everything_is_down(monkeypatch, logged, writes, seconds_apart, good_records, up):
    monkeypatch.setattr("pipeline.delivery.queue.steady_seconds", anyio.current_time)
    reason = "nothing has been delivered for over 15s; dropping records that the receiver can never take"

    async def scenario():
        worker = SinkWorker(Keeper(), SinkConfig(), MemoryQueue("test"))
        status = worker.queue.status
        async with anyio.create_task_group() as tasks:
            await tasks.start(worker.run, Keeper)
            for time in range(writes):
                batch = samples(time, prefix="poison")
                batch.extend(samples(time, good_records))
                worker.queue.put(batch)
                await anyio.sleep(seconds_apart)
            assert (status.up, status.error, status.dropped) == (up, None if up else reason, {"rejected": writes})
            worker.queue.put(samples(99))
            await anyio.sleep(1)
            await worker.stop(anyio.current_time() + 4)
        assert (status.up, status.error) == (True, None)

    on_jumping_clock(scenario)
    faults = [line for line in logged() if not line.startswith("sink test: dropped")]
    assert faults == ([] if up else [f"sink test: {reason}", "sink test: recovered"])


@pytest.mark.anyio
async def test_a_sinks_filter_takes_samples_and_events_by_name_and_label():
    config = SinkConfig(
        include=(Pattern.parse("test.*"),), exclude=(Pattern.parse('*{key="k1"}'), Pattern.parse("*ed"))
    )
    batch = samples(1, 3)
    batch.extend(event(1))
    chosen = SinkWorker(Keeper(), config, MemoryQueue("test")).select(batch)
    assert ([series.labels[0][1] for series in chosen.series], chosen.events) == (["k0", "k2"], [])
