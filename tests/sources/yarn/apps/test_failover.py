"""The bill through a failover, against a truth of single containers and against a real trace."""

import csv
import math
from typing import NamedTuple

import msgspec
import pytest

from pipeline import Moment
from sources.yarn.state import YarnState
from tests.sources.yarn.checks import attributes, flags, select, story, total
from tests.sources.yarn.fake import EPOCH, app_id, finished, running

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("without_sockets")]

COUNTERS = {
    "yarn.usage.memory_mebibyte_seconds": "memory",
    "yarn.usage.core_seconds": "cores",
    "yarn.usage.resource_unit_seconds": "gpus",
    "yarn.application.memory_mebibyte_seconds": "memory",
}
MEMORY = "yarn.usage.memory_mebibyte_seconds"
DIES, BACK = 1000, 1020  # seconds after the job's start: the old ResourceManager dies, and the new one is active


class Slot(NamedTuple):
    """A run of containers on one node, each of which lasts `task_seconds` and is replaced at once."""

    registers: int  # seconds after BACK
    task_seconds: float = math.inf
    memory: int = 1024
    cores: int = 1
    gpus: int = 1


class Scene:
    """One job on one node for each slot. `poll(second)` shows it as YARN would, to a poller that has just restarted."""

    def __init__(self, show, rm, slots, *, counts_nodes=True):
        self._show, self._rm, self._slots, self._counts_nodes = show, rm, slots, counts_nodes
        self.elected = BACK  # the second at which the active ResourceManager took over
        self.polls = []  # the second of each, and its records

    async def poll(self, second, nodes=None, **fields):
        slots, forgotten = self._slots, dict.fromkeys(self._slots, 0)
        if second >= BACK:
            self._rm.epoch = EPOCH + 1000 + self.elected * 1000
            slots = [slot for slot in slots if BACK + slot.registers <= second]
            forgotten = {slot: int(DIES - DIES % slot.task_seconds) for slot in slots}
        memory, cores, gpus = (
            sum(getattr(slot, name) * (second - forgotten[slot]) for slot in slots) for name in Slot._fields[2:]
        )
        report = running(
            1,
            memory,
            vcoreSeconds=cores,
            resourceSecondsMap={"entry": {"key": "gpu", "value": gpus}},
            allocatedMB=sum(slot.memory for slot in slots),
            allocatedVCores=len(slots),
            elapsedTime=second * 1000,
            state="RUNNING" if slots else "ACCEPTED",
        )
        count = {"activeNodes": nodes or len(slots)} if self._counts_nodes else {}
        self._rm.replies["metrics"] = {"clusterMetrics": count}
        self.polls.append((second, await self._show(report | fields)))

    async def run(self, *seconds):
        for second in seconds:
            await self.poll(second)

    def judge(self):
        """Assert that no record is too high or wrongly unflagged. Return the flagged spans and the seconds unbilled."""
        flagged, unbilled = set(), {}
        for name, resource in COUNTERS.items():
            rate, since, missing = sum(getattr(slot, resource) for slot in self._slots), self.polls[0][0], 0
            for second, records in self.polls[1:]:
                for record in select(records, name):
                    truth = rate * (second - since)
                    if "incomplete" in record.get("flags", ()):
                        flagged.add((since, second))
                        assert record["delta"] <= truth, (second, record)
                    else:
                        assert record.get("delta") == truth, (second, record)
                    since, missing = second, missing + truth - record["delta"]
            assert since == self.polls[-1][0], "records are still withheld"
            unbilled[resource] = missing / rate
        return sorted(flagged), unbilled


@pytest.mark.parametrize("counts_nodes", [True, False])
@pytest.mark.parametrize("interval", [2, 10, 60])
async def test_containers_that_outlive_a_failover_are_billed_in_full(show, rm, tap, interval, counts_nodes):
    scene = Scene(show, rm, [Slot(1), Slot(4), Slot(9)], counts_nodes=counts_nodes)
    await scene.run(DIES - interval, DIES, *range(BACK, BACK + 22 + 3 * interval, interval))
    flagged, unbilled = scene.judge()
    assert unbilled == {"memory": 0, "cores": 0, "gpus": 0}
    assert flagged[0][0] == DIES
    assert flagged[-1][1] <= BACK + 14 + 2 * interval
    assert story(tap.events, app_id(1)) == ["missed"]


@pytest.mark.parametrize("counts_nodes", [True, False])
async def test_short_tasks_are_billed_from_the_first_poll_that_saw_every_node(show, rm, tap, counts_nodes):
    scene = Scene(show, rm, [Slot(1), Slot(2, 15), Slot(3, 15)], counts_nodes=counts_nodes)
    await scene.run(DIES - 10, DIES, *range(BACK + 5, BACK + 50, 10))
    flagged, unbilled = scene.judge()
    assert (flagged, set(unbilled.values())) == ([(DIES, BACK + 15)], {BACK + 5 - DIES})

    end = finished(1, at=EPOCH + 1000 + (BACK + 55) * 1000)
    await scene.poll(BACK + 55, **{name: end[name] for name in ("state", "finishedTime", "runningContainers")})
    records, said = (
        [record for _, records in scene.polls for record in records],
        attributes(tap.events, app_id(1), "finished"),
    )
    assert (said["billed_memory_mebibyte_seconds"], said["incomplete_reason"]) == (total(records, MEMORY), "failover")
    assert said["billed_resource_unit_seconds"] == {"gpu": total(records, "yarn.usage.resource_unit_seconds")}


@pytest.mark.parametrize("counts_nodes", [True, False])
@pytest.mark.parametrize("task_seconds", [15, math.inf])
async def test_a_node_that_registers_late_is_not_billed_again(show, rm, task_seconds, counts_nodes):
    slots = [Slot(1, memory=2**20), Slot(200, task_seconds, memory=8), Slot(500, task_seconds, memory=8)]
    scene = Scene(show, rm, slots, counts_nodes=counts_nodes)
    await scene.run(DIES - 60, DIES, *range(BACK + 5, BACK + 700, 60))
    flagged, unbilled = scene.judge()
    assert flagged[-1] == (BACK + 545, BACK + 605)
    assert unbilled["memory"] < 1  # the large container is billed throughout


async def test_a_node_that_never_returns_ends_the_doubt_after_a_quarter_of_an_hour(show, rm):
    scene = Scene(show, rm, [Slot(1), Slot(10**6, memory=0, cores=0, gpus=0)])
    await scene.run(DIES - 60, DIES, *range(BACK + 5, BACK + 1200, 100))
    flagged, unbilled = scene.judge()
    assert (flagged[0], flagged[-1], unbilled["memory"]) == ((DIES, BACK + 205), (BACK + 805, BACK + 905), 0)


@pytest.mark.parametrize(("other_node", "expected"), [(1, None), (10**6, ["incomplete"])])
async def test_a_burst_between_polls_is_billed_unless_a_node_has_just_registered(show, rm, other_node, expected):
    scene = Scene(show, rm, [Slot(1), Slot(other_node, memory=0)])
    await scene.run(DIES, BACK + 5, BACK + 125)
    await scene.poll(BACK + 185, memorySeconds=1024 * (BACK + 185) + 10**6)
    (record,) = select(scene.polls[-1][1], MEMORY)
    assert (record["delta"], record.get("flags")) == (60 * 1024 + 10**6, expected)


async def test_records_wait_for_a_scheduler_that_lags_the_count_of_nodes(show, rm):
    scene = Scene(show, rm, [Slot(0)])
    await scene.run(DIES)
    nothing = dict.fromkeys(("memorySeconds", "vcoreSeconds", "allocatedMB", "allocatedVCores"), 0)
    for second in BACK + 5, BACK + 15:
        await scene.poll(second, resourceSecondsMap={}, **nothing)
    await scene.run(BACK + 25, BACK + 35, BACK + 45)
    assert scene.judge() == ([(DIES, BACK + 35)], {"memory": 0, "cores": 0, "gpus": 0})


async def test_a_node_that_is_counted_before_its_containers_show_is_not_billed_again(show, rm):
    scene = Scene(show, rm, [Slot(1), Slot(151, 3, memory=8, cores=0, gpus=0)])
    await scene.run(DIES, BACK + 130, BACK + 140)
    await scene.poll(BACK + 150, nodes=2)  # it registers between the request for applications and that for nodes
    await scene.run(BACK + 160, BACK + 170)
    assert scene.judge()[0][-1] == (BACK + 150, BACK + 160)


async def test_a_second_failover_does_not_bill_what_the_first_still_hid(show, rm):
    scene = Scene(show, rm, [Slot(1), Slot(155)])
    await scene.run(DIES, BACK + 130, BACK + 140)
    scene.elected = BACK + 150
    await scene.run(BACK + 160, BACK + 170, BACK + 180)
    assert scene.judge()[0][-1] == (BACK + 140, BACK + 170)


@pytest.mark.parametrize("first", [0, 2])
async def test_a_first_poll_during_the_recovery_does_not_bill_a_lifetime(show, rm, tap, first):
    scene = Scene(show, rm, [Slot(1), Slot(8)])
    await scene.run(*range(BACK + first, BACK + 40, 5))
    records = [record for _, records in scene.polls for record in records]
    assert 25 * 2048 <= total(records, MEMORY) <= 35 * 2048
    assert "incomplete" in flags(records, MEMORY)
    assert story(tap.events, app_id(1)) == ["missed"]


async def test_a_total_that_is_unreadable_while_usage_comes_back_is_not_billed_again(show, rm):
    scene = Scene(show, rm, [Slot(1), Slot(150, 15)])
    await scene.run(DIES, BACK + 130)
    for second in BACK + 160, BACK + 170, BACK + 180:
        await scene.poll(second, resourceSecondsMap={"entry": {"key": "gpu", "value": "x"}}, vcoreSeconds=None)
    await scene.run(BACK + 190, BACK + 200)
    assert scene.judge()[0][-1] == (BACK + 180, BACK + 190)


@pytest.mark.parametrize("host", ["this", "another"])
async def test_the_wait_for_nodes_ends_by_this_hosts_clock_and_never_by_anothers(show, rm, tap, host):
    scene = Scene(show, rm, [Slot(1), Slot(20)])
    await scene.run(DIES, BACK + 5)
    now = Moment.now()
    long_ago = Moment(now.wall - 600_000, now.steady - 600, now.clock_id if host == "this" else host)
    tap.memories["yarn/default"].billing.withheld.since = long_ago
    await scene.run(BACK + 10)
    assert bool(select(scene.polls[-1][1], MEMORY)) == (host == "this")


async def test_a_job_that_ends_while_records_are_withheld_is_billed(show, rm):
    scene = Scene(show, rm, [Slot(1), Slot(20)])
    await scene.run(DIES, BACK + 5)
    rm.apps.append(finished(1, 70, rm.epoch, user="ben"))
    assert not select(await show(*rm.apps), MEMORY)
    await scene.run(BACK + 25, BACK + 35)
    for name in MEMORY, "yarn.application.memory_mebibyte_seconds":
        (record,) = select(scene.polls[-1][1], name, user="ben")
        assert (record["delta"], record["flags"]) == (70, ["new"])


def as_the_first_release_stored_it(state):
    """Leave out every field that came later. Its readers ignore what they do not know, and write none of it back."""
    stored = msgspec.to_builtins(state)
    fields = ("epoch", "moment", "open", "dropped", "closed", "horizon", "cursor", "witness", "newest", "accounts")
    stored["ledger"] = {name: stored["ledger"][name] for name in fields}
    stored["ledger"]["open"] = {name: app[:13] for name, app in stored["ledger"]["open"].items()}
    return msgspec.convert(stored, YarnState)


@pytest.mark.parametrize("upgrade", [DIES, BACK + 25])
async def test_state_from_the_first_release_is_billed_on(show, rm, tap, upgrade):
    scene = Scene(show, rm, [Slot(1), Slot(2, 15)])
    for second in DIES - 10, DIES, *range(BACK + 5, BACK + 60, 10):
        await scene.poll(second)
        if second == upgrade:
            tap.memories["yarn/default"] = as_the_first_release_stored_it(tap.memories["yarn/default"])
    flagged, unbilled = scene.judge()
    assert flagged[-1][1] <= max(upgrade + 10, BACK + 15)
    assert unbilled["memory"] <= 35


@pytest.mark.parametrize(("every", "offset"), [(1, 0), (4, 1), (10, 0), (10, 1)])
async def test_a_real_trace_is_billed_as_the_node_manager_counted(corpus, show, rm, every, offset):
    with (corpus / "yarn/failover-short-tasks-3.4-rig.csv").open() as file:
        rows = list(csv.DictReader(file))
    back = next(index for index, row in enumerate(rows) if row["manager"] == "new")
    rows = rows[back - 10 : back : every] + rows[back + offset : back + 50 : every]
    truths, records = {}, []
    for row in rows:
        elapsed = int((300 + float(row["seconds"])) * 1000)
        rm.epoch = EPOCH if row["manager"] == "old" else EPOCH + 1000 + 366_000
        figures = {name: int(row[name]) for name in ("memorySeconds", "vcoreSeconds", "allocatedMB", "allocatedVCores")}
        rm.replies["metrics"] = {"clusterMetrics": {"activeNodes": int(figures["allocatedMB"] > 0)}}
        for record in select(await show(running(1, elapsedTime=elapsed, **figures)), MEMORY):
            truths[record["time"]] = int(row["true_memorySeconds"])
            records += [record] * ("since" in record)

    step = 3.1 * 1536  # YARN renews a total every 3 s
    clean = [record for record in records if not record.get("flags") and record["time"] > records[0]["time"]]
    for group in clean, *([record] for record in records):
        truth = sum(truths[record["time"]] - truths[record["since"]] for record in group)
        assert total(group, MEMORY) <= 1.1 * truth + step
        assert total(group, MEMORY) >= truth - step or flags(group, MEMORY) == {"incomplete"}
    assert total(clean, MEMORY) > 25_000
