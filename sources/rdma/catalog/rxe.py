"""Soft-RoCE. Its counters are 64 bits of memory. Up to Linux 6.12 at least, it counts no bytes."""

from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import Driver, Table, counter

_PORT: Table = {
    "sent_bytes": shared.TRANSMIT_BYTES,
    "rcvd_bytes": shared.RECEIVE_BYTES,
    "sent_pkts": shared.TRANSMIT_PACKETS,
    "rcvd_pkts": shared.RECEIVE_PACKETS,
    "rdma_sends": shared.TRANSMIT_SEND_REQUESTS,
    "rdma_recvs": shared.RECEIVE_SEND_REQUESTS,
    "send_err": shared.TRANSMIT_ERRORS,
    "link_downed": shared.LINK_DOWNED,
    "duplicate_request": shared.DUPLICATE_REQUEST,
    "out_of_seq_request": shared.OUT_OF_SEQUENCE,
    "rcvd_rnr_err": shared.RNR_NAK_RECEIVED,
    "send_rnr_err": shared.RNR_NAK_SENT,
    "rcvd_seq_err": shared.PACKET_SEQ_ERR,
    "retry_exceeded_err": shared.RETRIES_EXCEEDED,
    "retry_rnr_exceeded_err": shared.RNR_RETRIES_EXCEEDED,
    "completer_retry_err": counter("req_retries", "Times the requester began to send again."),
    "ack_deferred": counter("deferred_acks", "Acknowledgements whose handling was put off to a task."),
}

DRIVER = Driver(name="rxe", port=_PORT)
