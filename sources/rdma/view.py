"""The view `ports` of `clustertap top`."""

from collections.abc import Mapping
from typing import Any

from pipeline import View, ViewColumn
from sources.rdma.catalog.status import RETRAINED_LOWER, STATE_CHANGED, STATES

_GIGABITS = 8e-9  # in a byte


def _names(entity: str, *measures: str) -> tuple[str, ...]:
    return tuple(f"rdma.{entity}.{measure}" for measure in measures)


def _pcie(title: str, measure: str, template: str, scale: float = 1, *, optional: bool = False) -> ViewColumn:
    limits = _names("pcie", f"max_{measure}", f"slot_max_{measure}")
    return ViewColumn(
        title, _names("pcie", measure), scale=scale, template=template, fault_below=limits, optional=optional
    )


def _pause(title: str, measure: str) -> ViewColumn:
    return ViewColumn(title, _names("ethernet", measure), "rate", template="{:.0%}", fault_above=0.5, optional=True)


def _retraining(event: Mapping[str, Any]) -> str:
    before, now = (event[f"{prefix}speed_bytes_per_second"] * _GIGABITS for prefix in ("previous_", ""))
    lanes = event.get("previous_width_lanes"), event.get("width_lanes")
    return f"{before:g}G → {now:g}G" + f", {lanes[0]}X → {lanes[1]}X" * (all(lanes) and lanes[0] != lanes[1])


def _state_change(event: Mapping[str, Any]) -> str:
    """Give the logical state before and after, or the physical state if only that changed."""
    before, now, physical = event.get("previous_state"), event.get("state"), event.get("physical_state")
    if before == now:
        return f"{event.get('previous_physical_state')} → {physical}"
    return f"{before} → {now}" + f" ({physical})" * (physical not in (None, "link_up"))


CABLE_ERRORS = (
    *_names("port", "symbol_errors", "receive_errors", "link_error_recoveries", "link_integrity_errors"),
    *_names("ethernet", "crc_errors", "fec_uncorrected_symbol_errors", "fec_uncorrectable_blocks"),
)
_LINK_DROPS = (*_names("port", "link_downed"), *_names("ethernet", "link_downed"))
_PCIE_ERRORS = _names("pcie", "correctable_errors", "nonfatal_errors", "fatal_errors")
_RETRANSMISSIONS = _names(
    "port", "packet_seq_err", "local_ack_timeout_err", "roce_adp_retrans", "retransmitted_packets"
)

PORTS = View(
    name="ports",
    rows="rdma.port.state",
    keys=("host", "device", "port"),
    columns=(
        ViewColumn("CABLE-ERR", CABLE_ERRORS, "growth", fault_above=0),
        ViewColumn("STATE", ("rdma.port.state",), names=STATES, fault_below=4),
        ViewColumn(
            "LINK",
            ("rdma.port.speed_bytes_per_second",),
            scale=_GIGABITS,
            template="{:g}G",
            fault_below=("rdma.port.highest_speed_bytes_per_second",),
        ),
        ViewColumn("FLAPS", _LINK_DROPS, "growth", fault_above=0, optional=True),
        _pcie("PCIE", "width_lanes", "x{:g}"),
        _pcie("GT/s", "speed_transfers_per_second", "{:g}", 1e-9, optional=True),
        ViewColumn("PCIE-ERR", _PCIE_ERRORS, "growth", fault_above=0, optional=True),
        _pause("PAUSING", "transmit_pause_seconds"),
        _pause("PAUSED", "receive_pause_seconds"),
        ViewColumn("RESENT/s", _RETRANSMISSIONS, "rate", template="{:,.0f}", fault_above=100, optional=True),
        ViewColumn("TX Gb/s", ("rdma.port.transmit_bytes",), "rate", _GIGABITS, "{:.1f}"),
        ViewColumn("RX Gb/s", ("rdma.port.receive_bytes",), "rate", _GIGABITS, "{:.1f}", optional=True),
        ViewColumn("CNP/s", ("rdma.port.rp_cnp_handled",), "rate", optional=True),
        ViewColumn("JOBS", ("rdma.job.info",), "labels", labels=("hpc_job", "pod")),
    ),
    empty="No RDMA port was found. `clustertap check --probe` with the same flags says where it looked.",
    events={RETRAINED_LOWER.name: _retraining, STATE_CHANGED.name: _state_change},
)
