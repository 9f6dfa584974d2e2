"""Omni-Path. Of its hundreds of diagnostic files the main ones are named here; all the others are counters."""

from pipeline import Kind, Rebuilds
from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import Driver, Table, all_read_as, counter, gauge, measure, of_device
from sources.rdma.catalog.standard import WORD

FLIT = 8

# The driver puts its count of flits where other drivers put words.
_STANDARD: Table = {
    "port_xmit_data": shared.TRANSMIT_BYTES.read_as(scale=FLIT),
    "port_rcv_data": shared.RECEIVE_BYTES.read_as(scale=FLIT),
}

# `,32` marks a 32-bit register, but the driver extends the ones named here.
_PORT: Table = {
    "TxWords": counter("transmit_engine_bytes", "Data through the send engine.").read_as(scale=WORD),
    "RxWords": counter("receive_engine_bytes", "Data through the receive engine.").read_as(scale=WORD),
    "TxPkt": counter("transmit_engine_packets", "Packets through the send engine."),
    "RxPkt": counter("receive_engine_packets", "Packets through the receive engine."),
    "SwLinkUp,32": counter("link_up_events", "Times the link came up."),
    "SwLinkDown,32": shared.LINK_DOWNED,
    "XmitDscd,32": shared.TRANSMIT_DISCARDS,
    "RcResend": shared.RETRANSMITTED_PACKETS,
    "RcTimeOut": shared.ACK_TIMEOUT,
    "RcSeqNak": shared.PACKET_SEQ_ERR,
}

_DEVICE: Table = {
    "DcXmitFlits": counter("transmit_link_bytes", "Data sent by the link layer.").read_as(scale=FLIT),
    "DcRcvFlits": counter("receive_link_bytes", "Data received by the link layer.").read_as(scale=FLIT),
    "DcXmitPkts": counter("transmit_link_packets", "Packets sent by the link layer."),
    "DcRcvPkts": counter("receive_link_packets", "Packets received by the link layer."),
    "DcRcvFcn": counter("receive_forward_notifications", "Packets received with a forward congestion mark."),
    "DcRcvBcn": counter("receive_backward_notifications", "Packets received with a backward congestion mark."),
    "DcTotCrc": counter("link_crc_errors", "Link transfer packets with a bad CRC."),
    "DcFltCrdts": measure("flit_credits", Kind.UNTYPED, "Flit credits of the link layer; probably a level."),
    "RcvOverflow,32": counter("receive_overflows", "Times the receive buffer overflowed."),
}

# These belong to the kernel module, so they outlive any one device.
_MODULE_COUNTERS: Table = {
    "DRIVER_KernIntr": counter("interrupts", "Interrupts."),
    "DRIVER_ErrorIntr": counter("error_interrupts", "Interrupts for errors."),
    "DRIVER_Tx_Errs": counter("transmit_errors", "Errors in sending."),
    "DRIVER_Rcv_Errs": counter("receive_errors", "Errors in receiving."),
    "DRIVER_HW_Errs": counter("hardware_errors", "Hardware errors."),
    "DRIVER_NoPIOBufs": counter("send_buffer_shortages", "Times no programmed-I/O buffer was free."),
    "DRIVER_RcvLen_Errs": counter("receive_length_errors", "Packets received with a wrong length."),
    "DRIVER_EgrBufFull": counter("eager_buffer_overflows", "Times an eager buffer was full."),
    "DRIVER_EgrHdrFull": counter("header_queue_overflows", "Times a header queue was full."),
}
_MODULE: Table = {
    **all_read_as(Rebuilds(), _MODULE_COUNTERS),
    "DRIVER_CtxtsOpen": gauge("open_contexts", "Contexts that are open."),
}
_HOST_WIDE = "For the whole host and repeated on each hfi1 device: take the maximum, not the sum."

DRIVER = Driver(
    name="hfi1",
    parents=("hfi1",),
    board="Omni-Path",
    port=_PORT,
    device={**of_device(_DEVICE), **{file: row.of("driver", _HOST_WIDE) for file, row in _MODULE.items()}},
    standard=_STANDARD,
    others=Kind.COUNTER,
    wide=True,
)
