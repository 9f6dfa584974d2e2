"""Whatever stops shows in the log, the readiness and a self metric, and recovers by itself."""

import threading

import anyio
import pytest

from pipeline import Duration
from pipeline.delivery.disk.database import Database
from pipeline.delivery.disk.store import DiskStore
from pipeline.delivery.store import CommitError
from pipeline.runtime.service import running
from tests.pipeline.world import on_jumping_clock
from tests.support.waiting import async_wait_until

OUT = {"name": "out"}


def last(world, name, **labels):
    return world.records(f"clustertap.{name}", **labels)[-1]["value"]


def test_a_sink_that_hangs_is_down_until_a_retry_gets_through(world, logged):
    async def scenario():
        async with running(world.config(sinks=[OUT, {"name": "slow", "include": "fake.*"}])) as service:
            world.states["slow"] = "hangs"
            await anyio.sleep(25)
            assert service.status().not_ready == ["sink slow: a write has had no answer for over 15s"]
            assert last(world, "sink.up", sink="slow") == 0
            world.states.clear()
            await anyio.sleep(110)
            assert (service.status().ready, last(world, "sink.up", sink="slow")) == (True, 1)

    on_jumping_clock(scenario)
    assert world.records(out="slow") == world.records()
    assert logged() == [
        "sink slow: a write has had no answer for over 15s; waiting, 2 records queued",
        "sink slow: recovered",
    ]


def test_a_sink_whose_own_task_fails_is_started_again(world, logged):
    async def crash():
        raise KeyError

    async def scenario():
        async with running(world.config()) as service:
            await anyio.sleep(5)
            world.states["start out"] = "down"
            world.sink_tasks["out"].start_soon(crash)
            await anyio.sleep(30)
            assert service.status().not_ready == ["sink out: it is down"]
            world.states.clear()
            await anyio.sleep(20)
            assert service.status().ready

    on_jumping_clock(scenario)
    assert world.total() == world.reads["a"] - 1 == 5
    assert (logged()[0], logged()[-1]) == ("sink out: unexpected KeyError, which is a bug", "sink out: recovered")


@pytest.mark.parametrize(("part", "not_ready"), [("apps", ["a: apps: 403"]), ("one counter", [])])
def test_a_failing_part_is_counted_and_fails_readiness_only_if_it_is_critical(world, logged, part, not_ready):
    def health(service):
        return service.status().not_ready, last(world, "target.failing_parts"), last(world, "target.blocked")

    async def scenario():
        async with running(world.config()) as service:
            world.problems["a"] = {part: "403"}
            await anyio.sleep(25)
            assert health(service) == (not_ready, 1, len(not_ready))
            world.problems.clear()
            await service.reload(world.config({"things": ["a"], "max_series": 9}))
            await anyio.sleep(25)
            assert health(service) == ([], 0, 0)

    on_jumping_clock(scenario)
    assert logged() == [f"a: {part}: 403", f"a: {part}: recovered"]


def test_failing_discovery_is_in_the_status_and_a_self_metric(world):
    async def scenario():
        async with running(world.config({"things": ["a"], "discovers": True})) as service:
            for state, errors in (("down", ["fake: it is down"]), (None, [])):
                world.states["discovery"] = state
                await anyio.sleep(45)
                assert service.status().discovery_errors == errors
                assert last(world, "process.failing_discoveries") == len(errors)

    on_jumping_clock(scenario)


def test_a_poll_that_ignores_its_timeout_is_down_and_starves_the_watchdog(world, logged, monkeypatch):
    async def block(name, _):
        with anyio.CancelScope(shield=True):
            await anyio.sleep(100 if name == "a" and 5 < anyio.current_time() < 15 else 0)

    monkeypatch.setattr(world, "act", block)

    async def scenario():
        async with running(world.config()) as service:
            await anyio.sleep(45)
            assert (service.is_polling(), service.status().ready, last(world, "target.up")) == (False, False, 0)
            await anyio.sleep(80)
            assert (service.is_polling(), service.status().ready, last(world, "target.up")) == (True, True, 1)

    on_jumping_clock(scenario)
    assert [line[:18] for line in logged()] == ["a: a poll is stuck", "a: recovered"]


@pytest.mark.anyio
async def test_polls_go_on_while_the_disk_hangs_and_every_sink_gets_each_delta_once(
    world, logged, tmp_path, monkeypatch
):
    disk_answers, commit = threading.Event(), Database.commit
    monkeypatch.setattr(Database, "commit", lambda *arguments: disk_answers.wait(60) and commit(*arguments))
    monkeypatch.setattr(DiskStore, "timeout", Duration(0.2))
    disk_answers.set()
    async with running(world.config(durable=[{"name": "kept"}], interval="50ms", state_dir=str(tmp_path))) as service:
        await async_wait_until(world.total)
        disk_answers.clear()
        reads = world.reads["a"]
        await async_wait_until(lambda: world.reads["a"] > reads + 3 and last(world, "process.uncommitted_targets") == 2)
        assert service.status().not_ready == [
            f"state_dir {tmp_path} has not answered for over 200ms; deltas and events wait for it"
        ]
        monkeypatch.setattr(DiskStore, "timeout", Duration(60))
        disk_answers.set()
        await async_wait_until(lambda: service.status().ready)
    assert world.total() == world.total(out="kept") == world.reads["a"] - 1
    world.assert_all_tile()
    world.assert_all_tile("kept")
    assert [line for line in logged() if line.startswith("commit")][-1] == "commit: recovered"


@pytest.mark.anyio
async def test_gauges_go_ahead_of_a_slow_commit_and_each_record_arrives_once(world, tmp_path, monkeypatch):
    disk_answers, commit = threading.Event(), Database.commit
    monkeypatch.setattr(Database, "commit", lambda *arguments: disk_answers.wait(60) and commit(*arguments))
    monkeypatch.setattr(DiskStore, "timeout", Duration(60))

    def times(name):
        return [record["time"] for record in world.records(f"clustertap.process.{name}")]

    disk_answers.set()
    async with running(world.config(interval="50ms", state_dir=str(tmp_path))):
        await async_wait_until(lambda: times("cpu_seconds"))
        disk_answers.clear()
        await async_wait_until(lambda: times("info")[:-1] == times("cpu_seconds"))
        polls = len(times("info"))
        disk_answers.set()
        await async_wait_until(lambda: len(times("cpu_seconds")) > polls + 1)
    assert times("info") == times("cpu_seconds")


@pytest.mark.anyio
async def test_a_target_that_goes_down_is_no_recovery_of_the_store(world, logged, tmp_path, monkeypatch):
    commit = DiskStore.commit

    async def refuse(self, what):
        if what.target == "a":
            raise CommitError("it is full")
        return await commit(self, what)

    monkeypatch.setattr(DiskStore, "commit", refuse)
    config = world.config({"things": ["a"], "interval": "50ms"}, interval="1h", state_dir=str(tmp_path))
    async with running(config) as service:
        await async_wait_until(logged)
        world.states["a"] = "down"
        await async_wait_until(lambda: service.status().targets[0].up is False)
    assert logged() == ["commit: it is full", "a: it is down"]


def test_a_bug_in_closing_a_target_is_logged_and_stops_nothing(world, logged):
    async def scenario():
        async with running(world.config({"things": ["a", "b"]})) as service:
            await anyio.sleep(5)
            world.states["close b"] = "buggy"
            await service.reload(world.config())
            await anyio.sleep(20)

    on_jumping_clock(scenario)
    assert (logged(), world.reads["a"] > 2) == (["b: closing: unexpected KeyError, which is a bug"], True)
