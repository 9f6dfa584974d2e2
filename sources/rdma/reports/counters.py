"""Finds the faults that show in counters. The limits follow those of the shipped alerts."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from pipeline import SATURATED, WRAP, Dataset
from sources.rdma.reports import spans
from sources.rdma.reports.findings import Fault, Finding, Port
from sources.rdma.reports.spans import Span

_WINDOW = 600_000


class Limit(Struct, frozen=True):
    """A counter shows its fault where it grows by `amount` in a window, in polls whose rate is over `rate`."""

    fault: Fault
    what: str  # follows the amount in a symptom
    amount: float = 1
    rate: float = 0
    unless: str = ""  # a better counter, which takes this one's place on the ports that have it
    one: str = ""  # `what` in the singular, where an amount of 1 is enough


_TX_PAUSED, _RX_PAUSED = "rdma.ethernet.transmit_pause_seconds", "rdma.ethernet.receive_pause_seconds"
LIMITS = {
    "rdma.port.symbol_errors": Limit(Fault.BAD_CABLE, "symbol errors", 6),
    "rdma.port.receive_errors": Limit(Fault.BAD_CABLE, "receive errors", 6),
    "rdma.port.link_error_recoveries": Limit(Fault.BAD_CABLE, "link recoveries", one="link recovery"),
    "rdma.port.link_integrity_errors": Limit(Fault.BAD_CABLE, "link integrity errors", one="link integrity error"),
    "rdma.ethernet.crc_errors": Limit(Fault.BAD_CABLE, "CRC errors", 6),
    "rdma.ethernet.fec_uncorrected_symbol_errors": Limit(Fault.BAD_CABLE, "uncorrected FEC errors", 6),
    "rdma.ethernet.fec_uncorrectable_blocks": Limit(Fault.BAD_CABLE, "uncorrectable FEC blocks", 6),
    "rdma.port.link_downed": Limit(Fault.LINK_FLAPPED, "link drops", one="link drop"),
    "rdma.ethernet.link_downed": Limit(Fault.LINK_FLAPPED, "link drops", one="link drop"),
    "rdma.pcie.fatal_errors": Limit(Fault.PCIE_ERRORS, "fatal PCIe errors", one="fatal PCIe error"),
    "rdma.pcie.nonfatal_errors": Limit(Fault.PCIE_ERRORS, "uncorrected PCIe errors", one="uncorrected PCIe error"),
    "rdma.pcie.correctable_errors": Limit(Fault.PCIE_ERRORS, "corrected PCIe errors", 601),
    _TX_PAUSED: Limit(Fault.PAUSE_STORM, "s of pauses sent", 30, 0.5),
    "rdma.ethernet.transmit_pause_frames": Limit(Fault.PAUSE_STORM, "pause frames sent", 600e3, 10e3, _TX_PAUSED),
    "rdma.ethernet.pause_storms": Limit(Fault.PAUSE_STORM, "pause storms", one="pause storm"),
    "rdma.ethernet.roce_pause_storms": Limit(Fault.PAUSE_STORM, "RoCE pause storms", one="RoCE pause storm"),
    _RX_PAUSED: Limit(Fault.PAUSED, "s of pauses received", 30, 0.5),
    "rdma.ethernet.receive_pause_frames": Limit(Fault.PAUSED, "pause frames received", 600e3, 10e3, _RX_PAUSED),
    "rdma.port.req_transport_retries_exceeded": Limit(
        Fault.RETRIES_EXCEEDED, "requests out of retries", one="request out of retries"
    ),
    "rdma.port.req_rnr_retries_exceeded": Limit(
        Fault.RETRIES_EXCEEDED, "requests out of RNR retries", one="request out of RNR retries"
    ),
    "rdma.port.packet_seq_err": Limit(Fault.RETRANSMITS, "sequence errors", 30e3, 100),
    "rdma.port.local_ack_timeout_err": Limit(Fault.RETRANSMITS, "time-outs", 30e3, 100),
    "rdma.port.roce_adp_retrans": Limit(Fault.RETRANSMITS, "adaptive retransmissions", 30e3, 100),
    "rdma.port.retransmitted_packets": Limit(Fault.RETRANSMITS, "packets sent again", 300e3, 1000),
}

PORT_SQL = ", ".join(f"coalesce(labels_json ->> '{label}', '') AS {label}" for label in Port._fields)

_NAMES = ", ".join(f"'{name}'" for name in LIMITS)
_AFTER_START = f"name IN ({_NAMES}) AND time > $start"
_IN_PERIOD = f"{_AFTER_START} AND since < $end"  # plain comparisons, by which the scan can skip files
# A record that crosses an end of the period is shared out by time. Its running total is rounded down, so that the
# shares add up, and a single error stays whole.
_SHARE = """(
    CASE WHEN time <= $end THEN delta::DOUBLE ELSE floor(delta::DOUBLE * ($end - since) / (time - since)) END
    - CASE WHEN since >= $start THEN 0 ELSE floor(delta::DOUBLE * ($start - since) / (time - since)) END
)"""
_LIMIT_ROWS = ", ".join(f"('{name}', {limit.amount}, {limit.rate})" for name, limit in LIMITS.items())
_OVER_LIMIT = f"""
SELECT {PORT_SQL}, name, sum({_SHARE}) AS amount, min(since), max(time)
FROM samples JOIN (VALUES {_LIMIT_ROWS}) AS limits (name, least_amount, least_rate) USING (name)
WHERE {_IN_PERIOD} AND rate > least_rate
GROUP BY name, labels_json, least_amount, time // {_WINDOW} HAVING amount >= least_amount
"""
_PORTS_WITH = (
    f"SELECT DISTINCT {PORT_SQL}, name FROM (SELECT DISTINCT name, labels_json FROM samples WHERE {_IN_PERIOD})"
)
_FLAGGED = f"""
SELECT {PORT_SQL}, name, flag, min(coalesce(since, time - 1)), max(time)
FROM (SELECT *, unnest(flags) AS flag FROM samples WHERE {_AFTER_START} AND flags IS NOT NULL)
WHERE flag != '{WRAP}' AND coalesce(since, time - 1) < $end
GROUP BY name, labels_json, flag, time // {_WINDOW}
"""


def find(dataset: Dataset, period: Span) -> tuple[list[Finding], dict[Port, set[str]]]:
    """Return a finding for each counter that passed its limit or was stuck, and the flags of each port's counters."""
    bounds = {"start": period[0], "end": period[1]}
    present = {(Port(*port), name) for *port, name in dataset.execute(_PORTS_WITH, **bounds)}
    amounts: defaultdict[tuple[Port, str], float] = defaultdict(float)
    times: defaultdict[tuple[Port, str], list[Span]] = defaultdict(list)
    for *labels, name, amount, start, stop in dataset.execute(_OVER_LIMIT, **bounds):
        if (port := Port(*labels), LIMITS[name].unless) not in present:
            amounts[port, name] += amount
            times[port, name].append((start, stop))

    flags: defaultdict[Port, set[str]] = defaultdict(set)
    stuck: defaultdict[tuple[Port, str], list[Span]] = defaultdict(list)
    for *labels, name, flag, start, stop in dataset.execute(_FLAGGED, **bounds):
        flags[Port(*labels)].add(flag)
        if flag == SATURATED:
            stuck[Port(*labels), name].append((start, stop))

    def findings() -> Iterator[Finding]:
        for port, name in sorted(times, key=lambda key: (key[0], list(LIMITS).index(key[1]))):
            amount, limit = round(amounts[port, name]), LIMITS[name]
            symptom = f"{amount:,} {limit.one if amount == 1 else limit.what}"
            yield Finding(port, limit.fault, symptom, spans.overlap(times[port, name], [period]), amount)
        for (port, name), when in sorted(stuck.items()):
            symptom = f"count of {LIMITS[name].what} stuck at its maximum"
            yield Finding(port, Fault.SATURATED, symptom, spans.overlap(when, [period]))

    return [finding for finding in findings() if finding.spans], flags
