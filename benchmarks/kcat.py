"""100,000 Mesos keys into Kafka, beside `kcat` merely sending the finished records.

Each round measures one poll of clustertap, reads that poll's records back from the topic, and has `kcat` send them to
another topic. It sends the same keys, values and header, with the same guarantees, codec and partitioner. The CPU that
`kcat` takes to start, connect and send one record is taken off its figure.
"""

import os
import statistics
import subprocess
import time
from random import Random

from benchmarks.harness import Result, simulating
from benchmarks.workbench import FRAMEWORKS, Service, bytes_in, kafka_sink, master, records_in
from pipeline import Kind
from sources.mesos.keys import framework_row, split_framework_key
from sources.mesos.simulator import MesosSimulator
from tests.servers.kafka import Kafka

INTERVAL = 5  # with the master at twice its speed, so each poll is what it would be at 10 s
PARTITIONS = 6
MOVING = 0.9
SETTINGS = {
    "compression.codec": "zstd",  # at its default level, 3
    "acks": "all",
    "enable.idempotence": "true",
    "partitioner": "murmur2",
    "linger.ms": 100,  # so that its batches are full
    "queue.buffering.max.messages": 1_000_000,  # so that it never waits for room
}


class BusyMaster(MesosSimulator):
    """A master on which nine in ten framework keys move at each step, from random values and by random amounts."""

    def __init__(self, frameworks=FRAMEWORKS):
        self._chance, self._is_counter = Random(1), {}
        super().__init__(1, masters=1, agents=0, frameworks=frameworks, job_seconds=float("inf"))
        for key in self._leader.values:
            if split := split_framework_key(key):
                self._is_counter[key] = framework_row(split[1]).metric.kind is Kind.COUNTER
                self._leader.values[key] += self._chance.randrange(10**6 * self._is_counter[key] + 1)

    def advance(self, seconds):
        values, random = self._leader.values, self._chance.random
        for key, is_counter in self._is_counter.items():
            if random() < MOVING:
                values[key] = (values[key] if is_counter else 0.0) + 1 + int(1000 * random())


def run(options):
    with Kafka(options.directory / "kafka") as kafka:
        with master(options.directory, speed=2) as table:
            yield from _side_by_side(options, kafka, table, "quiet", at_most=1)
        with simulating(BusyMaster(), options.directory, step=INTERVAL) as table:
            yield from _side_by_side(options, kafka, table, "busy", at_most=1.2)


def _side_by_side(options, kafka, table, topic, at_most):
    copy, rounds = f"{topic}.kcat", 3 if options.quick else 9
    kafka.create_topic(copy, PARTITIONS)
    document = {"interval": INTERVAL, "sources": {"mesos": table}, "sinks": {"kafka": kafka_sink(kafka, topic)}}
    ours, theirs = [], []
    with Service(options.directory, document) as service:
        polls = _polls(service.after_polls(3))
        ends, size, cpu = _ends(kafka, topic), bytes_in(kafka, topic), service.measured.cpu_seconds()
        for number in range(1, rounds + 1):
            assert _polls(service.after_polls(polls + number)) == polls + number, "the machine is too busy"
            time.sleep(0.3)  # for the last write
            before, cpu = cpu, service.measured.cpu_seconds()
            ours.append(cpu - before)
            starts, ends = ends, _ends(kafka, topic)
            our_bytes = (bytes_in(kafka, topic) - size) / number
            theirs.append(_resend(kafka, _read(kafka, topic, starts, ends), copy, options.directory))
        peak = service.measured.peak_mib()
    yield Result(f"{topic}: records that each sent, per poll", records_in(kafka, copy) / rounds, "", at_least=100_000)
    yield Result(f"{topic}: CPU per poll", statistics.median(ours) * 1000, "ms")
    yield Result(f"{topic}: kcat's CPU", statistics.median(theirs) * 1000, "ms")
    yield Result(f"{topic}: CPU, over kcat's", statistics.median(ours) / statistics.median(theirs), "x", at_most)
    yield Result(f"{topic}: bytes in the topic, per poll", our_bytes / 1000, "kB")
    yield Result(f"{topic}: kcat's bytes", bytes_in(kafka, copy) / rounds / 1000, "kB")
    yield Result(f"{topic}: peak memory", peak, "MiB")


def _polls(status):
    return next(target["polls"] for target in status["targets"] if target["source"] == "mesos")


def _ends(kafka, topic):
    """The end offset of each partition."""
    lines = _kcat(kafka, "-Q", *(f"-t{topic}:{partition}:-1" for partition in range(PARTITIONS))).decode().splitlines()
    return [int(line.split()[-1]) for line in sorted(lines)]


def _read(kafka, topic, starts, ends):
    """The records between those offsets, each as a line with a tab after its key."""
    return b"".join(
        _kcat(kafka, "-C", "-t", topic, f"-p{partition}", f"-o{start}", f"-c{end - start}", "-e", "-q", "-K\t")
        for partition, (start, end) in enumerate(zip(starts, ends, strict=True))
    )


def _kcat(kafka, *arguments):
    return subprocess.run(["kcat", "-b", kafka.address, *arguments], stdout=subprocess.PIPE, check=True).stdout


def _resend(kafka, lines, topic, directory):
    """Return the CPU time that kcat takes to send the lines, beyond its start-up."""
    first, newline, rest = lines.partition(b"\n")
    start_up = _send(kafka, first + newline, topic, directory)
    return _send(kafka, rest, topic, directory) - start_up


def _send(kafka, lines, topic, directory):
    file = directory / "records.tsv"
    file.write_bytes(lines)
    settings = [f"-X{name}={value}" for name, value in SETTINGS.items()]
    command = ["kcat", "-b", kafka.address, "-P", "-t", topic, "-K\t", "-Hformat=1", *settings, "-l", file]
    with subprocess.Popen(command) as kcat:
        _, status, usage = os.wait4(kcat.pid, 0)
    if status:
        raise RuntimeError("kcat failed")
    return usage.ru_utime + usage.ru_stime
