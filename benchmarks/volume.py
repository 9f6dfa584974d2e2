"""Bytes per day in Kafka, for one replica, with a heartbeat of five minutes and without.

Polls come ten times as fast as at 10 s, with the simulators, the heartbeat and ethtool ten times as fast too.
"""

import time
from contextlib import ExitStack

from benchmarks.harness import Result, simulating
from benchmarks.workbench import Service, bytes_in, kafka_sink, master
from sources.rdma.simulator import RdmaSimulator
from tests.servers.kafka import Kafka

POLLS_PER_DAY = 8640
POLLS_PER_HEARTBEAT = 30
HOSTS = 500


def run(options):
    (options.directory / "rdma").mkdir()
    with Kafka(options.directory / "kafka") as kafka:
        adapters = RdmaSimulator(seed=1, roce=1, infiniband=8)
        with simulating(adapters, options.directory / "rdma", step=0.5, speed=10) as table:
            defaults = {"sysfs": table["sysfs"], "ethtool_interval": "3s"}
            yield from _both_ways(options, kafka, "rdma", defaults, 1, f"{HOSTS} RDMA hosts of 9 adapters", HOSTS)
        with master(options.directory, speed=5) as table:
            yield from _both_ways(options, kafka, "mesos", table, 2, "Mesos, 100,000 series", 1)


def _both_ways(options, kafka, source, table, interval, what, times):
    ways = {"without a heartbeat": {}, "with a heartbeat": {"heartbeat": interval * POLLS_PER_HEARTBEAT}}
    polls = POLLS_PER_HEARTBEAT * (1 if options.quick else 3)
    topics = [f"{source}{number}" for number in range(len(ways))]
    with ExitStack() as stack:
        for topic, keys in zip(topics, ways.values(), strict=True):
            document = {"sources": {source: table | keys}, "sinks": {"kafka": kafka_sink(kafka, topic)}}
            stack.enter_context(Service(options.directory, {"interval": interval, **document})).after_polls(3, source)
        before = [bytes_in(kafka, topic) for topic in topics]
        time.sleep(polls * interval)
        for way, topic, start in zip(ways, topics, before, strict=True):
            per_day = (bytes_in(kafka, topic) - start) / polls * POLLS_PER_DAY * times
            yield Result(f"{what}, {way}", per_day / 1e9, "GB a day")
