"""Finds the jobs that held a port's device, and the data that the port sent while each was alone there."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from pipeline import WRAP, Dataset
from sources.rdma.catalog.resources import JOB_ENDED
from sources.rdma.reports import spans
from sources.rdma.reports.counters import PORT_SQL
from sources.rdma.reports.findings import Port
from sources.rdma.reports.gauges import JOB, Run, read_runs
from sources.rdma.reports.spans import Span

_JOBS, _OTHERS, _SENT = "rdma.device.jobs", "rdma.device.other_processes", "rdma.port.transmit_bytes"
READS = (JOB, _JOBS, _OTHERS, _SENT, JOB_ENDED.name)

_SENT_ALONE = f"""
WITH alone AS (
    SELECT unnest($tenancy) AS tenancy, unnest($host) AS host, unnest($device) AS device, unnest($port) AS port,
        unnest($start) AS start, unnest($stop) AS stop
), series AS (
    SELECT labels_json, {PORT_SQL} FROM (SELECT DISTINCT labels_json FROM samples WHERE name = '{_SENT}')
)
SELECT tenancy, sum(delta_integer), sum(time - since) / 1000, flatten(list(DISTINCT flags) FILTER (flags IS NOT NULL))
FROM alone JOIN series USING (host, device, port) JOIN samples USING (labels_json)
WHERE name = '{_SENT}' AND since >= start AND time <= stop AND delta_integer IS NOT NULL GROUP BY tenancy
"""


class Tenancy(Struct):
    """One job on one port. `sent_bytes` is of the polls, `alone_seconds` in all, that it surely had to itself."""

    port: Port
    job: str
    held: list[Span]
    alone_seconds: float = 0
    sent_bytes: int | None = None
    flags: set[str] = set()


def find(dataset: Dataset, ports: Collection[Port], period: Span) -> tuple[list[Tenancy], set[Port]]:
    """Return the jobs that held these ports in the period, and those of the ports whose jobs were not recorded."""
    runs = read_runs(dataset, (JOB, _JOBS, _OTHERS), ports, period)
    tenancies: list[Tenancy] = []
    alone, unrecorded = [], set()
    for port in ports:
        device = port._replace(port="")
        if not any(run.start <= period[1] and run.stop >= period[0] for run in runs[device, _JOBS] + runs[device, JOB]):
            unrecorded.add(port)
        one_holder = spans.overlap(_seen(runs[device, _JOBS], 1), _seen(runs[device, _OTHERS], 0))
        by_job: defaultdict[str, list[Run]] = defaultdict(list)
        for run in runs[device, JOB]:
            by_job[_job_name(run.labels)].append(run)
        for job, own in by_job.items():
            if held := spans.overlap([(run.start, run.stop) for run in own if run.value], [period]):
                undisturbed = spans.overlap(spans.overlap(one_holder, _seen(own, 1)), [period])
                alone += [(len(tenancies), *port, *span) for span in undisturbed]
                tenancies.append(Tenancy(port, job, held))
    if alone:
        columns = dict(zip(("tenancy", *Port._fields, "start", "stop"), zip(*alone, strict=True), strict=True))
        for number, sent, seconds, flags in dataset.execute(_SENT_ALONE, **columns):
            tenancy = tenancies[number]
            tenancy.sent_bytes, tenancy.alone_seconds, tenancy.flags = sent, seconds, set(flags or ()) - {WRAP}
    return tenancies, unrecorded


def _seen(runs: Sequence[Run], value: int) -> list[Span]:
    """Return the times between two readings of this value. When it changed after the last of them is not known."""
    return [(run.start, run.last) for run in runs if run.value == value]


def _job_name(labels: Mapping[str, str]) -> str:
    return labels.get("hpc_job") or "/".join(filter(None, (labels.get("namespace"), labels.get("pod"))))
