"""What the probe says of topics on a real broker."""

import pytest

from pipeline import ProbeWarning
from tests.sinks.kafka.support import sink_for
from tests.support.ports import free_port
from tests.support.program import run_clustertap

pytestmark = pytest.mark.anyio

DAY = 86_400_000


async def probe(kafka, topic, *, usage=False, **keys):
    sink = sink_for(kafka.address, topic, **keys)
    sink.carries_usage = usage
    return await sink.probe()


@pytest.mark.parametrize(
    ("settings", "keys", "warning"),
    [
        ({}, {"partitions": 6}, r"^\S+ has partitions=2, but the config has 6"),
        ({}, {"replication": 2, "events_topic": None}, "replication=1, but the config has 2"),
        ({"retention.ms": -1}, {"retention": "1d"}, "for ever, but the config has retention = 1d"),
        ({"cleanup.policy": "compact,delete"}, {}, "is compacted"),
        ({}, {"usage": True}, "keeps usage for 7d, which is too short to bill"),
        ({"retention.ms": 400 * DAY, "retention.bytes": 2**30}, {"usage": True}, "once a partition holds 1GiB"),
        (None, {"usage": True}, "would get the broker's retention"),
        (None, {"usage": True, "retention": "12h"}, "keeps usage for 12h"),
    ],
)
async def test_a_topic_that_will_cost_data_gets_a_warning(kafka, topic, settings, keys, warning):
    if settings is not None:
        kafka.create_topic(topic, 2, settings)
    with pytest.raises(ProbeWarning, match=warning):
        await probe(kafka, topic, **{key: topic if value is None else value for key, value in keys.items()})
    assert f"{topic}.events" not in kafka.topics()


async def test_a_topic_as_configured_gets_none(kafka, topic):
    kafka.create_topic(topic, 2, {"retention.ms": 400 * DAY})
    found = f"1 broker; {topic} has 2 partitions; {topic}.events will be created"
    assert await probe(kafka, topic, usage=True) == await probe(kafka, topic, partitions=2, retention="400d") == found


def test_only_a_sink_that_gets_usage_is_warned_of_its_retention(kafka, topic, tmp_path):
    sink = f'[[sinks.kafka]]\nbrokers = "{kafka.address}"\ntopic = "{topic}"\n'
    sinks = f'{sink}name = "billing"\n{sink}name = "telemetry"\nexclude = "yarn.usage.*"\n'
    (tmp_path / "c.toml").write_text(f'sources.yarn.urls = "127.0.0.1:{free_port()}"\n{sinks}')
    lines = run_clustertap("check", "--probe", "-c", tmp_path / "c.toml").stdout.splitlines()
    assert [line.split()[:2] for line in lines[-2:]] == [["WARN", "billing"], ["ok", "telemetry"]]
