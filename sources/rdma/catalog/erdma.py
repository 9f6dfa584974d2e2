"""Alibaba's Elastic RDMA. All of its counters have 64 bits."""

from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import Driver, Table, counter

_TRANSMIT_POLICED = counter("transmit_policed_packets", "Outgoing packets dropped by the instance's limits.")
_RECEIVE_POLICED = counter("receive_policed_packets", "Incoming packets dropped by the instance's limits.")
_REASONS = {"disable": "disabled", "bps_limit": "bandwidth", "pps_limit": "packet_rate"}

_PORT: Table = {
    "tx_bytes_cnt": shared.TRANSMIT_BYTES,
    "rx_bytes_cnt": shared.RECEIVE_BYTES,
    "tx_packets_cnt": shared.TRANSMIT_PACKETS,
    "rx_packets_cnt": shared.RECEIVE_PACKETS,
    "tx_reqs_cnt": counter("transmit_requests", "Outgoing operations of any type."),
    **{f"tx_{name}_drop_cnt": _TRANSMIT_POLICED.where(reason=reason) for name, reason in _REASONS.items()},
    **{f"rx_{name}_drop_cnt": _RECEIVE_POLICED.where(reason=reason) for name, reason in _REASONS.items()},
}

# The vendor's own build puts `hw_` before each name.
DRIVER = Driver(name="erdma", parents=("erdma",), port={**_PORT, **{f"hw_{file}": row for file, row in _PORT.items()}})
