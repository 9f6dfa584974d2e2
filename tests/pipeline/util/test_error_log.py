import re

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline import ErrorLog, SinkError
from pipeline.runtime.service import running
from pipeline.util import error_log
from pipeline.util.error_log import SharedErrorLog
from tests.pipeline.world import on_jumping_clock


@pytest.fixture
def steady_now(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(error_log, "steady_seconds", lambda: now[0])
    return now


def test_a_lasting_fault_is_logged_when_it_starts_changes_and_ends(logged, steady_now):
    errors = ErrorLog(target="yarn/etl")
    for faults in [{"jmx": "refused"}] * 50 + [{"jmx": "HTML"}] * 50 + [{}] * 50:
        errors.report_only("part_failed", faults)
        steady_now[0] += 60
    assert logged() == ["yarn/etl: jmx: refused", "yarn/etl: jmx: HTML", "yarn/etl: jmx: recovered"]


def test_repeats_are_muted_by_code_whatever_their_numbers(logged, caplog, steady_now):
    errors = ErrorLog(sink="kafka")
    for queued in range(31):
        errors.report("write_failed", f"{queued} queued", count=queued)
        steady_now[0] += 10
    errors.report("denied", "not allowed")
    assert logged() == ["sink kafka: 0 queued", "sink kafka: 30 queued", "sink kafka: not allowed"]
    assert caplog.records[1].fields == {"code": "write_failed", "sink": "kafka", "count": 30, "repeats": 29}


def test_a_fault_that_flaps_has_recovered_only_after_five_good_minutes(logged, steady_now):
    errors = ErrorLog(target="t")
    for _ in range(100):
        errors.report("poll_failed", "refused")
        errors.clear()
        steady_now[0] += 10
    assert logged() == ["t: refused", "t: recovered", "t: refused"]
    steady_now[0] += 290
    errors.clear()
    assert logged()[3:] == ["t: recovered"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["refused", "denied", None]), st.sampled_from([0, 10, 400]))))
def test_the_last_word_is_never_recovered_of_what_is_failing(logged, caplog, steady_now, steps):
    caplog.clear()
    errors = ErrorLog()
    for code, seconds in steps:
        steady_now[0] += seconds
        if code:
            errors.report(code, code)
            assert logged()[-1] != "recovered"
        else:
            errors.clear()


def test_a_fault_of_many_targets_is_one_line_and_ends_with_the_last_of_them(logged, steady_now):
    errors, down = SharedErrorLog("commit"), SinkError("it is down")
    for target, error in [("a", down), ("b", down), ("a", None), ("c", None)]:
        errors.note(target, error)
    assert logged() == ["commit: it is down"]
    errors.forget("b")
    assert logged() == ["commit: it is down"]
    errors.note("a", None)
    assert logged() == ["commit: it is down", "commit: recovered"]


def test_a_flood_of_faults_is_capped_and_does_not_hide_that_the_whole_is_down(logged, steady_now):
    errors = ErrorLog(target="t")
    errors.report_only("part_failed", {f"part {number}": "unreadable" for number in range(1000)})
    errors.report("poll_failed", "refused")
    more = "t: other parts: 980 more are failing; /status lists them"
    assert logged() == [*(f"t: part {number}: unreadable" for number in range(20)), more, "t: refused"]


@pytest.mark.parametrize(("state", "cause"), [("down", "it is down"), ("buggy", "unexpected KeyError, which is a bug")])
def test_ten_minutes_of_failed_polls_and_writes_give_a_line_each_and_lose_nothing(world, logged, state, cause):
    async def scenario():
        async with running(world.config(interval="60s")):
            await anyio.sleep(30)
            world.states |= {"a": state, "out": state}
            await anyio.sleep(600)
            world.states.clear()
            await anyio.sleep(100)

    on_jumping_clock(scenario)
    failed = f"write failed: {cause}; retrying, N records queued" if state == "down" else cause
    assert sorted(re.sub(r"\d+", "N", line) for line in logged()) == sorted(
        [f"a: {cause}", "a: recovered", f"sink out: {failed}", "sink out: recovered"]
    )
    assert world.total() == world.reads["a"] - 1 == 2
    world.assert_all_tile()
