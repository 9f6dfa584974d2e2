"""A Mesos reply of 100,000 keys, every 10 s, into Kafka: against `json.loads`, and beside Telegraf."""

import json
import statistics
import time

from benchmarks.harness import Measured, Result, cpu_of
from benchmarks.workbench import Service, kafka_sink, master, records_in, snapshot
from tests.servers.kafka import Kafka
from tests.support.waiting import wait_until

INTERVAL = 10

# The same job: one JSON record for each sample, with a rate, compressed with zstd and acknowledged.
TELEGRAF = """
[agent]
interval = "10s"
flush_interval = "10s"
metric_batch_size = 5000
metric_buffer_limit = 500000
skip_processors_after_aggregators = true

[[inputs.mesos]]
masters = ["{url}"]
timeout = 9000

[[processors.unpivot]]

[[aggregators.derivative]]
period = "10s"

[[outputs.kafka]]
brokers = ["{broker}"]
topic = "telegraf"
data_format = "json"
compression_codec = 4
required_acks = -1
version = "2.8.0"
"""


def run(options):
    rounds = 3 if options.quick else 12
    with Kafka(options.directory / "kafka") as kafka:
        with master(options.directory) as table:
            reply = snapshot(table)
            keys = len(json.loads(reply))
            cpu, yardstick, peak, delivered = _ours(options, kafka, table, "steady", rounds)
            yield Result("keys in the reply", keys, "")
            yield Result("records in the topic, per poll", delivered, "", at_least=keys)
            yield Result("CPU per poll", cpu * 1000, "ms")
            yield Result("CPU per poll, over that of json.loads", cpu / yardstick, "x", at_most=4)
            yield Result("peak memory", peak, "MiB", at_most=200)
            if options.telegraf:
                their_cpu, their_peak, their_records = _telegraf(options, kafka, table, rounds)
                yield Result("Telegraf: records in the topic, per poll", their_records, "")
                yield Result("Telegraf: CPU per poll", their_cpu * 1000, "ms")
                yield Result("Telegraf: peak memory", their_peak, "MiB")
                yield Result("CPU, over Telegraf's", cpu / their_cpu, "x", at_most=0.1)
                yield Result("peak memory, over Telegraf's", peak / their_peak, "x", at_most=0.25)
        with master(options.directory, job_seconds=600, head_start=900) as table:
            cpu, yardstick, peak, _ = _ours(options, kafka, table, "churn", rounds)
            yield Result(
                "with about 9 frameworks replaced per poll: CPU, over that of json.loads", cpu / yardstick, "x"
            )
            yield Result("with that churn: peak memory", peak, "MiB")


def _ours(options, kafka, table, topic, rounds):
    document = {"interval": INTERVAL, "sources": {"mesos": table}, "sinks": {"kafka": kafka_sink(kafka, topic)}}
    reply = snapshot(table)
    with Service(options.directory, document) as service:
        service.after_polls(2)
        time.sleep(INTERVAL / 4)
        start, records = time.monotonic(), records_in(kafka, topic)
        costs, yardsticks = [], []
        for number in range(1, rounds + 1):  # the yardstick is taken between the polls, as a machine's speed drifts
            before = service.measured.cpu_seconds()
            yardsticks.append(cpu_of(lambda: json.loads(reply), 5))
            time.sleep(max(0, start + number * INTERVAL - time.monotonic()))
            costs.append(service.measured.cpu_seconds() - before)
        delivered = (records_in(kafka, topic) - records) / rounds
        return statistics.mean(costs), statistics.mean(yardsticks), service.measured.peak_mib(), delivered


def _telegraf(options, kafka, table, rounds):
    kafka.create_topic("telegraf", partitions=6)
    config = options.directory / "telegraf.conf"
    config.write_text(TELEGRAF.format(url=table["urls"][0], broker=kafka.address))
    with Measured([options.telegraf, "--config", config], options.directory) as telegraf:
        wait_until(lambda: telegraf.cpu_seconds() and records_in(kafka, "telegraf") > 300_000, 120, interval=2)
        cpu, records = telegraf.cpu_seconds(), records_in(kafka, "telegraf")
        time.sleep(rounds * INTERVAL)
        cpu, records = telegraf.cpu_seconds() - cpu, records_in(kafka, "telegraf") - records
        return cpu / rounds, telegraf.peak_mib(), records / rounds
