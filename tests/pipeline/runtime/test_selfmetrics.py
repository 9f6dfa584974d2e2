import anyio
import pytest

from pipeline.delivery.disk.database import Database
from pipeline.delivery.disk.store import DiskStore
from pipeline.runtime.selfmetrics import METRICS
from pipeline.runtime.service import running
from tests.pipeline.world import on_jumping_clock
from tests.support.waiting import async_wait_until

OUT = {"name": "out"}


def test_every_metric_but_the_groups_is_sent_with_the_host_and_configured_labels(world):
    async def scenario():
        async with running(world.config(hostname="h1", labels={"dc": "ams"})):
            await anyio.sleep(5)

    on_jumping_clock(scenario)
    own = [record for record in world.received["out"] if record["name"].startswith("clustertap.")]
    assert {(record["name"], *sorted(record["labels"])) for record in own} == {
        (metric.name, *sorted({*metric.labels, "host", "dc"} - {"cluster", "instance"}))
        for metric in METRICS
        if ".group." not in metric.name
    }
    assert world.records("clustertap.target.samples", source="fake", target="a", host="h1", dc="ams")[0]["value"] == 1


@pytest.mark.anyio
async def test_a_polls_duration_leaves_out_its_commit(world, tmp_path, monkeypatch):
    now, commit = [0.0], DiskStore.commit

    async def slow_commit(*arguments):
        now[0] += 60
        return await commit(*arguments)

    monkeypatch.setattr("pipeline.runtime.poller.steady_seconds", lambda: now[0])
    monkeypatch.setattr(DiskStore, "commit", slow_commit)
    async with running(world.config(state_dir=str(tmp_path))) as service:
        target = await async_wait_until(lambda: next((t for t in service.status().targets if t.polls), None))
    assert (target.duration, now[0] > 0) == (0, True)


@pytest.mark.anyio
@pytest.mark.parametrize("state", ["up", "down"])
async def test_their_commit_joins_that_of_the_first_target_and_needs_none(world, tmp_path, monkeypatch, state):
    transactions, commit = [], Database.commit

    def note(database, states, *rest):
        transactions.append({row.target for row in states})
        return commit(database, states, *rest)

    monkeypatch.setattr(Database, "commit", note)
    if state == "down":
        world.states["a"] = state
    async with running(world.config(interval="300ms", state_dir=str(tmp_path))):
        await async_wait_until(lambda: ({"clustertap", "a"} if state == "up" else {"clustertap"}) in transactions[1:])


def test_errors_are_counted_once_each_through_reloads(world):
    async def scenario():
        async with running(world.config()) as service:
            await anyio.sleep(5)
            world.states["a"] = "down"
            for number in range(1, 8):  # the source's table changes each time, and the top level every other time
                await anyio.sleep(7 * number)
                table = {"things": ["a"], "max_series": 100 + number}
                await service.reload(world.config(table, interval=10 + number // 2))
            world.states.clear()
            await anyio.sleep(40)

    on_jumping_clock(scenario)
    assert world.total("clustertap.target.errors") == len(world.polled_at["a"]) - world.reads["a"] > 15
    assert not any("flags" in record for record in world.records("clustertap.target.errors"))
    ups = [record["value"] for record in world.records("clustertap.target.up")]
    assert (ups[0], set(ups[2:-4]), ups[-1]) == (1, {0}, 1)
    world.assert_all_tile()


def test_what_a_sink_was_offered_is_delivered_dropped_or_waiting(world):
    small = {"name": "small", "include": "fake.*", "max_memory": "1kB"}

    async def scenario():
        async with running(world.config(sinks=[OUT, small])):
            await anyio.sleep(5)
            world.states["small"] = "down"
            await anyio.sleep(300)
            world.states["a"] = "down"
            await anyio.sleep(30)

    on_jumping_clock(scenario)
    delivered, dropped, backlog = (
        world.records(f"clustertap.sink.{name}_records", sink="small", **labels)[-1]["value"]
        for name, labels in (("delivered", {}), ("dropped", {"reason": "full"}), ("backlog", {}))
    )
    assert (delivered, dropped, backlog) == (1, world.reads["a"] - 7, 6)
    assert world.total("clustertap.sink.dropped_records") == dropped
    assert world.records("clustertap.sink.up", sink="small")[-1]["value"] == 0


@pytest.mark.anyio
async def test_with_state_dir_a_sink_that_returns_and_a_restart_count_nothing_twice(world, tmp_path):
    def config(*durable):
        sinks = [OUT, *({"name": name, "include": "fake.*"} for name in durable)]
        return world.config(sinks=[], durable=sinks, interval="50ms", state_dir=str(tmp_path))

    async def some_self_polls():
        before = len(world.records("clustertap.process.info"))
        await async_wait_until(lambda: len(world.records("clustertap.process.info")) >= before + 4)

    async def settle():
        world.states["a"] = "down"
        await async_wait_until(lambda: not service.status().targets[0].up and not service.status().sinks[-1].backlog)
        await some_self_polls()

    world.states["a"] = "down"
    for _ in range(2):
        async with running(config("extra")) as service:
            for _ in range(2):
                await some_self_polls()
                world.states.clear()
                await some_self_polls()
                await settle()
                await service.reload(config())
                await some_self_polls()
                await service.reload(config("extra"))
            await some_self_polls()
    assert world.total("clustertap.sink.delivered_records", sink="extra") == len(world.received["extra"]) > 0
    assert world.total() == world.reads["a"] - 1
    world.assert_all_tile()
