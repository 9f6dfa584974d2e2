"""Reads the history of gauges, and finds the faults that show in it: links that are down or slow, and lost devices.

A gauge holds its value until its next record, as it must under a heartbeat. Putting records in order is costly, so it
is done only for the devices whose lowest and highest values leave room for a fault.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from pipeline import Dataset
from sources.rdma.catalog.resources import JOB_ENDED
from sources.rdma.catalog.status import LINK_INFO, PHYSICAL_STATES
from sources.rdma.reports import spans
from sources.rdma.reports.counters import PORT_SQL
from sources.rdma.reports.findings import Fault, Finding, Port
from sources.rdma.reports.spans import Span

STATE, _PHYSICAL_STATE, _UP = "rdma.port.state", "rdma.port.physical_state", "rdma.device.up"
_SPEED, _HIGHEST_SPEED = "rdma.port.speed_bytes_per_second", "rdma.port.highest_speed_bytes_per_second"
_PCIE_MEASURES = {"width_lanes": ("x{:g}", 1), "speed_transfers_per_second": ("{:g} GT/s", 1e9)}  # format, divisor
_PCIE = [f"rdma.pcie.{prefix}{measure}" for measure in _PCIE_MEASURES for prefix in ("", "max_", "slot_max_")]
_JUDGED = (STATE, _UP, _SPEED, _HIGHEST_SPEED, *_PCIE)
READS = (*_JUDGED, _PHYSICAL_STATE, LINK_INFO.name)
JOB = "rdma.job.info"

_ACTIVE = 4
_MAX_HOLD = 3_600_000  # a series with no record for longer was not there, or could not be read
LOOK_BACK = 24 * _MAX_HOLD  # for the speed that a link had before the period

_RANGES = f"""
SELECT {PORT_SQL}, name, min(low), max(high), max(last) FROM (
    SELECT name, labels_json, min(value)::DOUBLE AS low, max(value)::DOUBLE AS high, max(time) AS last FROM samples
    WHERE name IN (SELECT unnest($names)) AND time BETWEEN $start AND $end GROUP BY ALL
) GROUP BY ALL
"""
_ADDRESSES = f"""
SELECT {PORT_SQL}, arg_max(labels_json ->> 'lid', last), arg_max(labels_json ->> 'port_guid', last) FROM (
    SELECT labels_json, max(time) AS last FROM samples
    WHERE name = '{LINK_INFO.name}' AND time BETWEEN $start AND $end GROUP BY ALL
) GROUP BY ALL
"""
# The event that ends a job counts as a value of 0, since a pod can come back under the same name.
_RUNS = f"""
WITH records AS (
    SELECT name, labels_json, time, value::DOUBLE AS value FROM samples
    UNION ALL SELECT '{JOB}', labels_json, time, 0 FROM events WHERE name = '{JOB_ENDED.name}'
), wanted AS NOT MATERIALIZED (
    FROM records WHERE name IN (SELECT unnest($names)) AND time BETWEEN $start AND $end
), chosen AS (
    FROM (SELECT DISTINCT labels_json FROM wanted)
    WHERE concat(labels_json ->> 'host', '/', labels_json ->> 'device') IN (SELECT unnest($devices))
), held AS (
    SELECT *, CASE WHEN lead(time) OVER series - time <= {_MAX_HOLD} THEN lead(time) OVER series ELSE time END AS stop,
        coalesce(value != lag(value) OVER series OR time - lag(time) OVER series > {_MAX_HOLD}, true) AS begins
    FROM wanted SEMI JOIN chosen USING (labels_json) WINDOW series AS (PARTITION BY name, labels_json ORDER BY time)
)
SELECT name, labels_json, value, min(time), max(time), max(stop)
FROM (SELECT *, sum(begins::INT) OVER (PARTITION BY name, labels_json ORDER BY time) AS run FROM held)
GROUP BY name, labels_json, value, run ORDER BY 4
"""


class Run(NamedTuple):
    """A time in which a gauge had one value: it was read at `start` and `last`, and another was read at `stop`."""

    labels: dict[str, str]
    value: float
    start: int
    last: int
    stop: int


def read_runs(
    dataset: Dataset, names: Sequence[str], ports: Collection[Port], period: Span
) -> Mapping[tuple[Port, str], list[Run]]:
    """Return the runs of these gauges on the devices of these ports, by port and name, in order of time."""
    devices = sorted({f"{port.host}/{port.device}" for port in ports})
    bounds = {"start": period[0] - LOOK_BACK, "end": period[1] + _MAX_HOLD}
    found: defaultdict[tuple[Port, str], list[Run]] = defaultdict(list)
    for name, text, *run in dataset.execute(_RUNS, names=names, devices=devices, **bounds) if devices else ():
        labels = msgspec.json.decode(text)
        found[Port(*(labels.get(label, "") for label in Port._fields)), name].append(Run(labels, *run))
    return found


def find(dataset: Dataset, period: Span) -> tuple[list[Finding], set[Port]]:
    """Return the findings, and every port that has records in the period."""
    low: defaultdict[Port, dict[str, float]] = defaultdict(dict)
    high: defaultdict[Port, dict[str, float]] = defaultdict(dict)
    ports = set()
    bounds = {"start": period[0] - LOOK_BACK, "end": period[1]}
    for *labels, name, least, most, last in dataset.execute(_RANGES, names=_JUDGED, **bounds):
        port = Port(*labels)
        low[port][name], high[port][name] = least, most
        if name == STATE and last >= period[0]:
            ports.add(port)
    suspects = [port for port in sorted(low) if _may_have_fault(low[port], high[port])]
    names = (*_JUDGED, _PHYSICAL_STATE)
    runs = read_runs(dataset, names, suspects, period)
    findings = [
        Finding(port, fault, symptom, within)
        for port in suspects
        for fault, symptom, when in _faults({name: runs[port, name] for name in names}, high[port], period[1])
        if (within := spans.overlap(when, [period]))
    ]
    return findings, ports


def addresses(dataset: Dataset, period: Span) -> dict[Port, tuple[str | None, str | None]]:
    """Return the last LID and GUID that each port had by the end of the period."""
    rows = dataset.execute(_ADDRESSES, start=period[0] - LOOK_BACK, end=period[1])
    return {Port(*labels): (lid, guid) for *labels, lid, guid in rows}


def _best_pcie(high: Mapping[str, float], measure: str) -> float:
    """Return the most that both the adapter and its slot allow, or 0 if either is unknown."""
    return min(high.get(f"rdma.pcie.{prefix}{measure}", 0) for prefix in ("max_", "slot_max_"))


def _may_have_fault(low: Mapping[str, float], high: Mapping[str, float]) -> bool:
    best = {f"rdma.pcie.{measure}": _best_pcie(high, measure) for measure in _PCIE_MEASURES}
    if speed := max(high.get(_SPEED, 0), high.get(_HIGHEST_SPEED, 0)):
        best |= {_SPEED: speed, STATE: _ACTIVE}
    return any(low.get(name, value) < value for name, value in (best | {_UP: 1}).items())


def _down_symptom(runs: Mapping[str, Sequence[Run]], end: int) -> str:
    """Describe the last time before `end` that a link was not active: its physical state, and whether it came back."""
    states = [run for run in runs[STATE] if run.start <= end]
    down = [run for run in states if run.value < _ACTIVE]
    if not down:
        return ""
    physical = [run.value for run in runs[_PHYSICAL_STATE] if run.start <= min(down[-1].last, end)]
    name = PHYSICAL_STATES.get(int(physical[-1])) if physical else None
    back = states[-1].value >= _ACTIVE
    return "link not active" + f" ({name})" * bool(name) + ", then back" * back


def _faults(
    runs: Mapping[str, Sequence[Run]], high: Mapping[str, float], end: int
) -> Iterator[tuple[Fault, str, list[Span]]]:
    """Yield each kind of fault that a port or device can have, with the times at which it had it."""
    yield Fault.DEVICE_DOWN, "device gone or hung", [(run.start, run.stop) for run in runs[_UP] if not run.value]

    speeds = [*runs[_SPEED], *runs[_HIGHEST_SPEED]]
    if speeds:  # a port that has not had a link yet is not at fault, and no link is slow before it has been faster
        linked = min(run.start for run in speeds)
        down = [(run.start, run.stop) for run in runs[STATE] if run.value < _ACTIVE and run.start >= linked]
        yield Fault.LINK_DOWN, _down_symptom(runs, end), down
        active = [(run.start, run.stop) for run in runs[STATE] if run.value >= _ACTIVE]
        slow: defaultdict[str, list[Span]] = defaultdict(list)
        for run in runs[_SPEED]:
            if run.value < (best := max(other.value for other in speeds if other.start <= run.start)):
                slow[f"link at {run.value * 8e-9:g} of {best * 8e-9:g} Gb/s"].append((run.start, run.stop))
        yield from ((Fault.LINK_DEGRADED, text, spans.overlap(when, active)) for text, when in slow.items())

    for measure, (form, divisor) in _PCIE_MEASURES.items():
        best, history = _best_pcie(high, measure), runs[f"rdma.pcie.{measure}"]
        for value in sorted({run.value for run in history if run.value < best}):
            symptom = f"PCIe at {form.format(value / divisor)} of {form.format(best / divisor)}"
            yield Fault.PCIE_DEGRADED, symptom, [(run.start, run.stop) for run in history if run.value == value]
