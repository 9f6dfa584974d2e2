"""The report `fabric`: the fleet's ports that had a fault, worst first, each with its symptoms, cause and jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from pipeline import (
    COVERAGE_READS,
    Dataset,
    Report,
    ReportChart,
    ReportColumn,
    ReportPlugin,
    ReportRequest,
    ReportTable,
    find_coverage,
)
from sources.rdma.reports import counters, demo, gauges, hosts, jobs, spans
from sources.rdma.reports.findings import Fault, Finding, Port
from sources.rdma.reports.spans import Span

_DEFAULT_LIMIT = 20
_MAX_WARNINGS = 10
_MAX_NAMED = 3  # jobs or hosts
_MAX_SYMPTOMS_NAMED = 2

_NOTES = (
    "Ports with a fault of their own come first, by the time affected. Then come those that only lost their link once, "
    "as a drained port does, and last those that others' faults can hit.",
    "A job is named if it held the device during a symptom. Data counts as a job's only while it was alone there.",
    "Held is how long a job had the device in the period, and Alone is how long nothing else had it too.",
)
_PORT = (ReportColumn("host", "Host"), ReportColumn("device", "Device"), ReportColumn("port", "Port"))
_AFFECTED = ReportColumn("affected_seconds", "Affected", "duration")
_FLAGS = ReportColumn("flags", "Flags", "flags")
_RANKING_COLUMNS = (
    *(*_PORT, ReportColumn("fault", "Fault"), _AFFECTED, ReportColumn("symptom", "Symptom")),
    *(ReportColumn("likely_cause", "Likely cause"), ReportColumn("jobs", "Jobs"), _FLAGS),
    *(ReportColumn("lid", "LID"), ReportColumn("port_guid", "GUID")),
)
_SYMPTOM_COLUMNS = (
    *(*_PORT, ReportColumn("fault", "Fault"), ReportColumn("symptom", "Symptom"), _AFFECTED),
    *(ReportColumn("first_seen", "From", "time"), ReportColumn("last_seen", "To", "time")),
)
_JOB_COLUMNS = (
    *(*_PORT, ReportColumn("job", "Job"), ReportColumn("held_seconds", "Held", "duration"), _AFFECTED),
    ReportColumn("alone_seconds", "Alone", "duration"),
    *(ReportColumn("transmit_bytes_alone", "Sent alone (GiB)", "number", 2**30), _FLAGS),
)


class FaultyPort:
    """A port with its findings, of which the first is the likely cause of the rest."""

    def __init__(self, port: Port, findings: Sequence[Finding]) -> None:
        self.port = port
        self.spans = spans.merged(span for finding in findings for span in finding.spans)
        self.seconds = spans.seconds(self.spans)
        # One flap does not explain a day's storm, so a cause must last at least half as long as the longest candidate.
        candidates = [finding for finding in findings if finding.fault.is_own] or findings
        longest = max(spans.seconds(finding.spans) for finding in candidates)
        causes = {finding.fault for finding in candidates if spans.seconds(finding.spans) >= longest / 2}
        self.findings = sorted(findings, key=lambda one: list(Fault).index(one.fault))
        lasted = {one.fault: spans.seconds(self.spans_of(one.fault)) for one in findings}
        self.findings.sort(
            key=lambda one: (0, 0) if one.fault in causes else (2 - one.fault.is_own, -lasted[one.fault])
        )
        self.fault = self.findings[0].fault
        self.own_seconds = spans.seconds(span for one in findings if one.fault.is_own for span in one.spans)

    def rank(self) -> tuple[bool, float, float, int, Port]:
        return not self._is_failing(), -self.own_seconds, -self.seconds, list(Fault).index(self.fault), self.port

    def _is_failing(self) -> bool:
        """Return whether it had a fault of its own, beyond losing its link once as an unplugged or drained port does.

        The physical state cannot tell those from a dead cable: a RoCE port with no link is `disabled` for any cause.
        """
        return any(
            max(one.amount, len(one.spans)) > 1 if one.fault in (Fault.LINK_DOWN, Fault.LINK_FLAPPED) else True
            for one in self.findings
            if one.fault.is_own
        )

    def symptom(self) -> str:
        """Return the first symptom of each of its first faults."""
        first: dict[Fault, str] = {}
        for finding in self.findings:
            first.setdefault(finding.fault, finding.symptom)
        return "; ".join(list(first.values())[:_MAX_SYMPTOMS_NAMED])

    def spans_of(self, fault: Fault) -> list[Span]:
        return spans.merged(span for finding in self.findings if finding.fault is fault for span in finding.spans)

    def likely_cause(self, storms: Mapping[Port, Sequence[Span]]) -> str:
        """Return its fault's usual cause or, for a paused port, the storm that covers most of its pauses."""
        if self.fault is Fault.PAUSED and storms:
            paused = self.spans_of(Fault.PAUSED)
            shared = {port: spans.seconds(spans.overlap(paused, when)) for port, when in storms.items()}
            sender = max(shared, key=shared.__getitem__)
            if shared[sender] >= spans.seconds(paused) / 2:
                return f"Perhaps the storm at {_port_name(sender)}"
        return self.fault.value


def build(dataset: Dataset, request: ReportRequest) -> Report | None:
    coverage = find_coverage(dataset, source="rdma", scope="host", witness=hosts.WITNESS, fallback=gauges.STATE)
    if not coverage:
        return None
    start, end = request.period.start, request.period.end
    period: Span = (
        min(host.first for host in coverage.values()) if start is None else start,
        max(host.last for host in coverage.values()) if end is None else end,
    )
    found, ports = gauges.find(dataset, period)
    counted, flags = counters.find(dataset, period)
    faulty = sorted(_by_port([*found, *counted], ports), key=FaultyPort.rank)
    if not (ports := ports | {one.port for one in faulty}):
        return None
    listed = {one.port: one for one in faulty[: request.limit or _DEFAULT_LIMIT]}
    tenancies, unrecorded = jobs.find(dataset, listed, period)
    hit = [
        (tenancy, seconds)
        for tenancy in tenancies
        if (seconds := spans.seconds(spans.overlap(tenancy.held, listed[tenancy.port].spans)))
    ]
    places = {port: place for place, port in enumerate(listed)}
    hit.sort(key=lambda pair: (places[pair[0].port], -pair[1]))

    storms = {one.port: when for one in faulty if (when := one.spans_of(Fault.PAUSE_STORM))}
    doubts, addresses = hosts.find(dataset, coverage, request.period, period), gauges.addresses(dataset, period)
    ranking = []
    for port, one in listed.items():
        names = None if port in unrecorded else _first_few([job.job for job, _ in hit if job.port == port])
        flagged = flags.get(port, set()) | flags.get(port._replace(port=""), set())
        flagged |= doubts[port.host].flags if port.host in doubts else set()
        cause = one.fault.name.lower(), one.seconds, one.symptom(), one.likely_cause(storms)
        ranking.append([*port, *cause, names, sorted(flagged), *addresses.get(port, (None, None))])
    job_rows = [
        [*job.port, job.job, spans.seconds(job.held), seconds, job.alone_seconds, job.sent_bytes, sorted(job.flags)]
        for job, seconds in hit
    ]
    title = f"{len(faulty):,} of {len(ports):,} {'port' if len(ports) == 1 else 'ports'} had symptoms"
    title += f"; the worst {len(listed):,}" * (len(listed) < len(faulty))
    if silent := [name for name, host in doubts.items() if host.silent]:
        title += f"; {_first_few(silent)} went silent"
    jobs_title = "The jobs that were hit"
    if unknown := sorted({port.host for port in unrecorded}):
        jobs_title += f" are not known for {_first_few(unknown)}; recording them takes jobs = true"
    tables = [
        ReportTable("ports", title, _RANKING_COLUMNS, ranking),
        ReportTable("symptoms", "All their symptoms", _SYMPTOM_COLUMNS, _symptom_rows(listed.values())),
        ReportTable("jobs", jobs_title, _JOB_COLUMNS, job_rows),
    ]
    warnings = list(dict.fromkeys(text for host in doubts.values() for text in host.warnings))
    if len(warnings) > _MAX_WARNINGS + 1:
        warnings[_MAX_WARNINGS:] = [f"There are {len(warnings) - _MAX_WARNINGS:,} more such warnings."]
    return Report(
        title="RDMA fabric",
        start=period[0],
        end=period[1],
        tables=tables,
        figures=[
            (ReportColumn("ports_with_symptoms", "Ports with symptoms", "number"), len(faulty)),
            (ReportColumn("all_ports", "Ports", "number"), len(ports)),
            (ReportColumn("hosts", "Hosts", "number"), len({port.host for port in ports})),
        ],
        charts=[_chart(listed)] if listed else [],
        warnings=warnings,
        notes=_NOTES,
    )


def _by_port(findings: Iterable[Finding], ports: Collection[Port]) -> list[FaultyPort]:
    """Group findings by port. One on a whole device goes to each of its ports, if any is known."""
    of_device: defaultdict[Port, list[Port]] = defaultdict(list)
    for port in ports:
        of_device[port._replace(port="")].append(port)
    grouped: defaultdict[Port, list[Finding]] = defaultdict(list)
    for finding in findings:
        for port in of_device.get(finding.port, [finding.port]):
            grouped[port].append(finding)
    return [FaultyPort(port, own) for port, own in grouped.items()]


def _symptom_rows(faulty: Iterable[FaultyPort]) -> list[list[object]]:
    return [
        [*one.port, found.fault.name.lower(), found.symptom, spans.seconds(when), when[0][0], when[-1][1]]
        for one in faulty
        for found in one.findings
        for when in [found.spans]
    ]


def _port_name(port: Port) -> str:
    return f"{port.host} {port.device}/{port.port}".rstrip("/")


def _first_few(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + f" and {more:,} more" * (more > 0)


def _chart(listed: Mapping[Port, FaultyPort]) -> ReportChart:
    shown = list(listed.values())[:_DEFAULT_LIMIT]
    return ReportChart(
        title="Time affected",
        unit="minutes",
        categories=[_port_name(one.port) for one in shown],
        series={
            name: [one.seconds / 60 if one.fault.is_own == own else None for one in shown]
            for name, own in (("Not shown to be at fault", False), ("At fault", True))
        },
        kind="ranking",
    )


REPORT = ReportPlugin(
    help="the RDMA ports that had a fault, worst first, with their symptoms, likely cause and jobs",
    reads=(*gauges.READS, *counters.LIMITS, *jobs.READS, hosts.WITNESS, *COVERAGE_READS),
    build=build,
    by_help=None,
    ranks=True,
    demo=demo.records,
)
