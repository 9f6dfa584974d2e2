"""Finds the hosts whose records fall short of the period, so that one that was not watched does not pass as healthy.

A period with an open end stops with the fleet's last record. Hosts are polled at different moments, so there a host
counts as silent only after it has missed several polls.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline import ESTIMATED, Coverage, Dataset, Period
from sources.rdma.reports.counters import LIMITS
from sources.rdma.reports.gauges import LOOK_BACK, STATE
from sources.rdma.reports.spans import Span

WITNESS = "rdma.port.transmit_packets"

_SILENT_POLLS = 3
_CLOCK_SKEW = 10_000  # between hosts, with the time that a record takes to arrive
_LONG_INTERVAL = 600_000  # to share out a longer one is an estimate, and a host that starts later than this is late
_MISSED_POLL = 1.5  # times the usual interval

_INTERVALS = f"""
SELECT coalesce(labels_json ->> 'host', ''), min(length) FROM (
    SELECT labels_json,
        coalesce(approx_quantile(time - since, 0.5), (max(time) - min(time)) // nullif(count(*) - 1, 0)) AS length
    FROM samples WHERE name IN ('{WITNESS}', '{STATE}') AND time BETWEEN $start - {LOOK_BACK} AND $end + {LOOK_BACK}
    GROUP BY name, labels_json
) WHERE length IS NOT NULL GROUP BY 1
"""
# Under a heartbeat an idle host sends nothing of its ports for minutes, but its self metrics show that it is polled.
_LAST_UP = """
SELECT labels_json ->> 'host', max(last) FROM (
    SELECT labels_json, max(time) AS last FROM samples
    WHERE name = 'clustertap.target.up' AND value = 1 AND time >= $start GROUP BY ALL
) WHERE (labels_json ->> 'source') = 'rdma' GROUP BY 1
"""
# A long record with no growth is a heartbeat, or at least hides nothing.
_ACROSS = """
SELECT coalesce(labels_json ->> 'host', ''), arg_max((since, time), time - since) FROM samples
WHERE name IN (SELECT unnest($names)) AND since < $moment AND time > $moment AND delta > 0 GROUP BY 1
"""


class Doubts(Struct):
    """Why the figures of one host may be off."""

    flags: set[str]  # for each of its ports
    warnings: list[str]
    silent: bool  # its records stop several polls before the period's end


def find(dataset: Dataset, coverage: Mapping[str, Coverage], asked: Period, period: Span) -> dict[str, Doubts]:
    """Return the doubts of each host, the silent ones first. `period` is `asked` with its open ends filled in."""
    intervals = dict(dataset.execute(_INTERVALS, start=period[0], end=period[1]))
    last_up = dict(dataset.execute(_LAST_UP, start=period[0]))
    found = {}
    for name, host in coverage.items():
        if host.last < period[0] - LOOK_BACK:  # it has left the fleet
            continue
        grace = max(_SILENT_POLLS * intervals.get(name, 0), _CLOCK_SKEW)
        silent = max(host.last, last_up.get(name, 0)) < period[1] - grace
        late = host.first > period[0] + _LONG_INTERVAL
        expected = replace(asked, start=period[0] if late else asked.start, end=period[1] if silent else asked.end)
        found[name] = Doubts(host.flags(expected.start, expected.end), list(host.warnings(expected)), silent)
    for moment in filter(None, (asked.start, asked.end)):
        for name, (since, time) in dataset.execute(_ACROSS, names=[WITNESS, *LIMITS], moment=moment):
            if name in found and time - since > min(_MISSED_POLL * intervals.get(name, _LONG_INTERVAL), _LONG_INTERVAL):
                found[name].flags.add(ESTIMATED)
                found[name].warnings.append(
                    f"{name} was not polled between {asked.show(since)} and {asked.show(time)}, "
                    "so what it counted then was shared out by time."
                )
    return dict(sorted(found.items(), key=lambda pair: not pair[1].silent))
