"""What `state_dir` costs at 100,000 series: CPU, disk during an outage, and the time to catch up."""

import time

from benchmarks.harness import MIB, Result
from benchmarks.workbench import Service, kafka_sink, master, mean_cpu, records_in
from tests.servers.kafka import Kafka

INTERVAL = 10
HOUR_OF_POLLS = 3600 // INTERVAL


def run(options):
    with Kafka(options.directory / "kafka") as kafka:

        def service(table, topic, **top_level):
            document = {"sources": {"mesos": table}, "sinks": {"kafka": kafka_sink(kafka, topic)}, **top_level}
            return Service(options.directory, {"interval": INTERVAL, **document})

        with master(options.directory) as table, service(table, "plain") as plain:
            plain.after_polls(1)
            time.sleep(INTERVAL / 4)  # so that the two take turns
            with service(table, "durable", state_dir="cpu") as durable:
                durable.after_polls(2)
                time.sleep(INTERVAL / 4)
                without, with_it = mean_cpu([plain.measured, durable.measured], INTERVAL, 3 if options.quick else 18)
        yield Result("CPU that the journal adds", 100 * (with_it / without - 1), "%", at_most=30)

        # Polls come five times as fast, and the master works five times as fast, so each poll is what it would be.
        with master(options.directory, speed=5) as table, service(table, "outage", state_dir="s", interval=2) as fast:
            yield from _outage(kafka, fast, options.directory / "s", 30 if options.quick else HOUR_OF_POLLS)


def _outage(kafka, service, state_dir, polls):
    def polled(status):
        return next(target for target in status["targets"] if target["source"] == "mesos")

    start = polled(service.after_polls(3))["polls"]
    kafka.kill()
    service.until(lambda status: polled(status)["polls"] >= start + 10, "the outage to begin")
    early = service.measured.process.memory_info().rss
    status = service.until(lambda status: polled(status)["polls"] >= start + polls, "the outage", 4 * polls + 60)
    (sink,) = status["sinks"]
    yield Result(f"disk after an outage of {polls} polls", _size(state_dir), "MiB", at_most=1024)
    yield Result("records dropped", sum(sink["dropped_records"].values()), "", at_most=0)
    yield Result("memory gained during the outage", (service.measured.process.memory_info().rss - early) / MIB, "MiB")

    kafka.start()
    before = service.until(lambda status: status["sinks"][0]["up"], "Kafka", interval=0.1)
    began = time.monotonic()
    after = service.until(lambda status: status["sinks"][0]["backlog_records"] < 200_000, "the backlog", 3600)
    per_second = (after["sinks"][0]["delivered_records"] - before["sinks"][0]["delivered_records"]) / (
        time.monotonic() - began
    )
    filling = polled(after)["samples"] / INTERVAL
    yield Result("draining, over filling at 10 s", (per_second - filling) / filling, "x", at_least=10)
    yield Result(
        "polls missed while draining", polled(after)["missed_polls"] - polled(before)["missed_polls"], "", at_most=0
    )
    last = service.after_polls(polled(after)["polls"] + 3)
    yield Result(
        "delivered but not in the topic",
        max(0, last["sinks"][0]["delivered_records"] - records_in(kafka, "outage")),
        "",
        at_most=0,
    )
    yield Result("disk once the backlog is out", _size(state_dir), "MiB")


def _size(directory):
    return sum(file.stat().st_size for file in directory.iterdir()) / MIB
