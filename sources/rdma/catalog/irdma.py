"""Intel E810 and X722. The driver extends its narrow registers to 64 bits, and counts IPv4 and IPv6 apart."""

from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import Driver, Table, counter

# The names follow `ip4` or `ip6`.
_SUMMED: Table = {
    "OutOctets": shared.TRANSMIT_BYTES,
    "InOctets": shared.RECEIVE_BYTES,
    "OutPkts": shared.TRANSMIT_PACKETS,
    "InPkts": shared.RECEIVE_PACKETS,
    "OutMcastPkts": shared.TRANSMIT_MULTICAST_PACKETS,
    "InMcastPkts": shared.RECEIVE_MULTICAST_PACKETS,
    "InDiscards": shared.RECEIVE_DISCARDS,
}
_BY_VERSION: Table = {
    "OutOctets": counter("transmit_ip_bytes", "Data sent, by IP version."),
    "InOctets": counter("receive_ip_bytes", "Data received, by IP version."),
    "OutPkts": counter("transmit_ip_packets", "Packets sent, by IP version."),
    "InPkts": counter("receive_ip_packets", "Packets received, by IP version."),
    "OutMcastOctets": counter("transmit_ip_multicast_bytes", "Multicast data sent, by IP version."),
    "InMcastOctets": counter("receive_ip_multicast_bytes", "Multicast data received, by IP version."),
    "OutMcastPkts": counter("transmit_ip_multicast_packets", "Multicast packets sent, by IP version."),
    "InMcastPkts": counter("receive_ip_multicast_packets", "Multicast packets received, by IP version."),
    "OutSegRqd": counter("transmit_ip_fragments", "Outgoing packets that needed fragmenting."),
    "InReasmRqd": counter("receive_ip_fragments", "Incoming fragments that needed reassembly."),
    "OutNoRoutes": counter("transmit_ip_unroutable_packets", "Outgoing packets dropped for lack of a route."),
    "InDiscards": counter("receive_ip_discards", "Incoming packets dropped, by IP version."),
    "InTruncatedPkts": counter("receive_ip_truncated_packets", "Incoming packets that were cut short."),
}

_PORT: Table = {
    **{f"ip4{name}+ip6{name}": row for name, row in _SUMMED.items()},
    **{f"ip{version}{name}": row.where(ip_version=version) for name, row in _BY_VERSION.items() for version in "46"},
    "iwOutRdmaWrites": shared.TRANSMIT_WRITE_REQUESTS,
    "iwOutRdmaReads": shared.TRANSMIT_READ_REQUESTS,
    "iwOutRdmaSends": shared.TRANSMIT_SEND_REQUESTS,
    "iwInRdmaWrites": shared.RECEIVE_WRITE_REQUESTS,
    "iwInRdmaReads": shared.RECEIVE_READ_REQUESTS,
    "iwInRdmaSends": shared.RECEIVE_SEND_REQUESTS,
    "iwRdmaBnd": counter("memory_window_binds", "Memory windows bound."),
    "iwRdmaInv": counter("memory_invalidations", "Memory keys invalidated."),
    "cnpSent": shared.CNP_SENT,
    "cnpHandled": shared.CNP_HANDLED,
    "cnpIgnored": shared.CNP_IGNORED,
    "RxECNMrkd": shared.ECN_MARKED,
    "TxUDP": counter("transmit_udp_packets", "UDP packets sent, as RoCE v2 does."),
    "RxUDP": counter("receive_udp_packets", "UDP packets received."),
    "tcpOutSegs": counter("transmit_tcp_segments", "TCP segments sent, as iWARP does."),
    "tcpInSegs": counter("receive_tcp_segments", "TCP segments received."),
    "tcpRetransSegs": shared.RETRANSMITTED_PACKETS,
    "tcpInOptErrors": counter("receive_tcp_option_errors", "TCP segments received with unsupported options."),
    "tcpInProtoErrors": counter("receive_tcp_protocol_errors", "TCP segments dropped for protocol errors."),
    "rxVlanErrors": counter("receive_vlan_errors", "Packets received with the wrong VLAN."),
    "RNR sent": shared.RNR_NAK_SENT,
    "Nak Sequence Error": shared.PACKET_SEQ_ERR,
}

DRIVER = Driver(name="irdma", parents=("ice", "i40e"), port=_PORT)
