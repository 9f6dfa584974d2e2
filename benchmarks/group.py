"""2,000 Mesos agents, every 10 s, shared out over 1, 2 and 4 members; and how long a handover and a start take."""

import math
import resource
import time
from contextlib import ExitStack

from benchmarks.harness import Result, simulating
from benchmarks.workbench import Service, bytes_in, kafka_sink, mean_cpu
from sources.mesos.simulator import MesosSimulator
from tests.servers.kafka import Kafka
from tests.support.waiting import wait_until

TARGETS, INTERVAL = 2000, 10


def run(options):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rounds = 2 if options.quick else 6
    simulator = MesosSimulator(1, masters=1, agents=TARGETS - 1, spare_agents=0, job_seconds=math.inf)
    with Kafka(options.directory / "kafka") as kafka, simulating(simulator, options.directory, INTERVAL) as table:

        def service(name, **top_level):
            document = {"sources": {"mesos": table}, "sinks": {"kafka": kafka_sink(kafka, "metrics")}, **top_level}
            return Service(options.directory, {"interval": INTERVAL, "hostname": name, **document})

        with service("plain") as plain:
            _settled([plain])
            (plain_cpu,) = mean_cpu([plain.measured], INTERVAL, rounds)
        yield Result("one plain process: CPU per 10 s", plain_cpu, "s")

        with ExitStack() as stack:
            members = []
            for count in (1, 2, 4):
                members += [
                    stack.enter_context(service(f"m{n}", group={"name": "g"})) for n in range(len(members), count)
                ]
                shares = _settled(members)
                before = _written(kafka)
                cpu = sum(mean_cpu([member.measured for member in members], INTERVAL, rounds))
                yield Result(
                    f"{count}: busiest member over its even share", max(shares) * count / TARGETS, "x", at_most=1.3
                )
                yield Result(f"{count}: total CPU over a plain process", cpu / plain_cpu, "x", at_most=1.5)
                if count == 1:
                    yield Result("1: peak memory", members[0].measured.peak_mib(), "MiB")
                    for what, size in _written(kafka).items():
                        yield Result(
                            f"{what} written to Kafka", (size - before[what]) / rounds / INTERVAL / 1e3, "kB/s"
                        )
            yield Result(
                "after a clean stop, until each of its targets has committed",
                _handover(members, "terminate"),
                "s",
                at_most=5,
            )
            _settled(members)
            yield Result(
                "after kill -9, until each of its targets has committed", _handover(members, "kill"), "s", at_most=30
            )

        starts = []
        for run_number in range(rounds):
            with ExitStack() as stack:
                start, group = time.monotonic(), {"name": f"new{run_number}"}
                _settled([stack.enter_context(service(f"m{n}", group=group)) for n in range(4)])
                starts.append(time.monotonic() - start)
        yield Result("4 started at once: the slowest run, until every target has had two good polls", max(starts), "s")


def _written(kafka):
    """It is measured before any segment is full, so nothing has been compacted."""
    return {"records": bytes_in(kafka, "metrics"), "state": bytes_in(kafka, "clustertap.g.state")}


def _mesos_targets(member):
    return [target for target in (member.status() or {"targets": []})["targets"] if target["source"] == "mesos"]


def _settled(members):
    """Each member's number of targets, once every target has one owner and has had good polls there."""

    def shares():
        owned = [_mesos_targets(member) for member in members]
        good = all(t["polls"] >= 2 and not t["problems"] for targets in owned for t in targets)
        return good and all(owned) and sum(map(len, owned)) == TARGETS and [len(targets) for targets in owned]

    return wait_until(shares, 180, "every target to be polled", interval=3)


def _handover(members, how):
    """From the signal until the others have committed a poll of every target that it had."""
    leaving = members.pop()
    orphans = {target["name"] for target in _mesos_targets(leaving)}
    start = time.monotonic()
    getattr(leaving.measured.popen, how)()

    def resumed():
        targets = (target for member in members for target in _mesos_targets(member))
        return orphans <= {target["name"] for target in targets if target["up"] and not target["problems"]}

    wait_until(resumed, 90, "the handover", interval=0.3)
    return time.monotonic() - start
