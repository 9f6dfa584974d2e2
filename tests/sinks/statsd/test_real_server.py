"""Against Etsy's statsd."""

import pytest

from pipeline import SinkError
from sinks.statsd import PLUGIN
from tests.support.samples import AWKWARD_VALUES, batch, build_sink, counter, gauge
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.anyio


async def test_distinct_series_stay_distinct_in_each_dialect_that_it_reads(statsd):
    ways = {"dogstatsd": statsd.address, "graphite": f"tcp://{statsd.address}", "plain": f"unix://{statsd.socket_path}"}
    samples = batch(*((counter(name=value, z="1"), number) for number, value in enumerate(AWKWARD_VALUES, start=1)))
    for dialect, address in ways.items():
        sink = build_sink(PLUGIN, address=address, dialect=dialect, prefix=dialect)
        async with sink.running():
            await sink.write(samples)
    deltas = [point.delta for point in samples.points] * len(ways)
    await async_wait_until(lambda: sum(statsd.counters().values()) == sum(deltas))
    assert sorted(statsd.counters().values()) == sorted(deltas)
    assert statsd.bad_lines() == 0


async def test_gauges_are_set_whatever_their_sign_or_size(statsd):
    sink = build_sink(PLUGIN, address=statsd.address)
    async with sink.running():
        for value in (5, -3, -4.5, -0.0, 1e-07, 1e22, 2**53):
            await sink.write(batch((gauge(), value)))
            await async_wait_until(lambda: statsd.gauges() == {"test.thing.level": value})  # noqa: B023


@pytest.mark.parametrize("scheme", ["udp", "tcp", "unix"])
async def test_the_deltas_of_an_outage_arrive_after_a_restart(statsd, scheme):
    sink = build_sink(PLUGIN, address=f"{scheme}://{statsd.socket_path if scheme == 'unix' else statsd.address}")
    samples = batch(*((counter(), 0.5) for _ in range(200)))
    async with sink.running():
        await sink.write(samples)
        await async_wait_until(lambda: statsd.counters() == {"test.thing.calls": 100})
        statsd.kill()
        with pytest.raises(SinkError):
            await sink.write(samples)
        statsd.start()
        await sink.write(samples)
        await async_wait_until(lambda: statsd.counters() == {"test.thing.calls": 100})
