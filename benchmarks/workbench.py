"""A broker and a large simulated Mesos master, which several workloads use."""

import math
import time
import urllib.request
from contextlib import contextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks.harness import fetch_status, run_clustertap, simulating
from sources.mesos.simulator import MesosSimulator
from tests.support import toml
from tests.support.ports import free_port
from tests.support.waiting import wait_until

FRAMEWORKS = 1640  # 100,000 keys


@contextmanager
def master(directory, frameworks=FRAMEWORKS, step=1.0, speed=1, head_start=0, **model):
    """One leader. A tenth of its frameworks act in any ten seconds, and by default none comes or goes."""
    model = {"job_seconds": math.inf, "linger_seconds": 10, **model}
    simulator = MesosSimulator(1, masters=1, agents=0, frameworks=frameworks, **model)
    for _ in range(head_start // 10):  # so that jobs end at a steady pace
        simulator.advance(10)
    with simulating(simulator, directory, step, speed) as table:
        yield table


def snapshot(table):
    with urllib.request.urlopen(f"{table['urls'][0]}/metrics/snapshot", timeout=120) as reply:
        return reply.read()


def kafka_sink(kafka, topic, **keys):
    return {"brokers": kafka.address, "topic": topic, "events_topic": f"{topic}.events", **keys}


class Service:
    """`clustertap run` on a config document, with its admin routes on."""

    def __init__(self, directory, document, **options):
        self._port = free_port()
        self.measured = run_clustertap(directory, toml.dumps({**document, "admin": {"listen": self._port}}), **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.measured.stop()

    def status(self):
        self.measured.cpu_seconds()  # raises if it has exited
        try:
            return fetch_status(self._port)
        except OSError:
            return None

    def until(self, holds, what, timeout=300, interval=0.5):
        return wait_until(lambda: (s := self.status()) and holds(s) and s, timeout, what, interval=interval)

    def after_polls(self, count, source="mesos"):
        """Wait until that source's targets have polled so often, and all of it has been delivered."""

        def done(status):
            polls = [target["polls"] for target in status["targets"] if target["source"] == source]
            return polls and min(polls) >= count and all(sink["backlog_records"] < 1000 for sink in status["sinks"])

        return self.until(done, f"{count} polls")


def records_in(kafka, topic):
    """From the end offsets, so it holds for a topic with no transactions."""

    async def count(_):
        consumer = AIOKafkaConsumer(bootstrap_servers=kafka.address)
        await consumer.start()
        try:
            return sum((await consumer.end_offsets(partitions)).values())
        finally:
            await consumer.stop()

    partitions = [TopicPartition(topic, number) for number in kafka.partitions(topic)]
    return kafka.admin(count)


def bytes_in(kafka, topic):
    """The size of the topic's log segments: one replica, after compression."""
    return sum(file.stat().st_size for file in (kafka.directory / "data").glob(f"{topic}-*/*.log"))


def mean_cpu(programs, interval, rounds):
    """Each program's CPU time for one interval, all over the same stretch of time."""
    before = [program.cpu_seconds() for program in programs]
    time.sleep(interval * rounds)
    return [(program.cpu_seconds() - start) / rounds for program, start in zip(programs, before, strict=True)]
