"""Microsoft's Azure Network Adapter, which has counters after Linux 6.12. Their widths are not known."""

from pipeline import Kind
from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import Driver, Table, counter, gauge, measure, of_device

_RATE_INCREASES = counter("rate_increases", "Times congestion control raised a sending rate.")

_PORT: Table = {
    "tx_bytes": shared.TRANSMIT_BYTES,
    "rx_bytes": shared.RECEIVE_BYTES,
    "tx_packets": shared.TRANSMIT_PACKETS,
    "rx_packets": shared.RECEIVE_PACKETS,
    "rx_send_requests": shared.RECEIVE_SEND_REQUESTS,
    "rx_write_requests": shared.RECEIVE_WRITE_REQUESTS,
    "rx_read_requests": shared.RECEIVE_READ_REQUESTS,
    "requester_timeout": shared.ACK_TIMEOUT,
    "requester_oos_nak": shared.PACKET_SEQ_ERR,
    "requester_rnr_nak": shared.RNR_NAK_RECEIVED,
    "requester_implicit_nak": shared.IMPLIED_NAK,
    "requester_retries_exceeded": shared.RETRIES_EXCEEDED,
    "requester_rnr_nak_retries_exceeded": shared.RNR_RETRIES_EXCEEDED,
    "requester_readresp_psn_mismatch": shared.REQ_OTHER_ERRORS.where(reason="read_response_sequence"),
    "requestor_local_prot_error": shared.REQ_OTHER_ERRORS.where(reason="local_protection"),
    "nak_inv_req": shared.REQ_INVALID_REQUEST,
    "nak_access_error": shared.REQ_ACCESS_ERRORS,
    "nak_opp_error": shared.REQ_OTHER_ERRORS.where(reason="remote_operation"),
    "nak_inv_read": shared.REQ_OTHER_ERRORS.where(reason="invalid_read"),
    "responder_rnr_nak": shared.RNR_NAK_SENT,
    "responder_oos": shared.OUT_OF_SEQUENCE,
    "responder_dup_request": shared.DUPLICATE_REQUEST,
    "responder_local_len_error": shared.RESP_LENGTH_ERROR,
    "responder_rem_access_error": shared.RESP_ACCESS_ERRORS,
    "responder_local_qp_error": shared.RESP_OTHER_ERRORS.where(reason="local_qp_operation"),
    "responder_malformed_wqe": shared.RESP_OTHER_ERRORS.where(reason="malformed_work_request"),
    "general_hw_error": counter("hardware_errors", "Errors of the adapter itself."),
    "total_fatal_error": shared.FATAL_ERRORS,
    "received_cnps": shared.CNP_HANDLED,
    "rate_inc_events": _RATE_INCREASES,
    "current_rate": gauge("congestion_control_rate", "The sending rate that is allowed now, in the adapter's unit."),
    "num_qps_congested": measure("congested_queue_pairs", Kind.UNTYPED, "Congested queue pairs: a level or a count."),
    "num_qps_recovered": measure("recovered_queue_pairs", Kind.UNTYPED, "Recovered queue pairs: a level or a count."),
}

_DEVICE: Table = {
    "sent_cnps": shared.CNP_SENT,
    "received_ecns": shared.ECN_MARKED,
    "received_cnp_count": shared.CNP_HANDLED,
    "qp_congested_events": counter("queue_pair_congestions", "Times a queue pair became congested."),
    "qp_recovered_events": counter("queue_pair_recoveries", "Times a queue pair recovered from congestion."),
    "rate_inc_events": _RATE_INCREASES,
}

DRIVER = Driver(name="mana", parents=("mana",), port=_PORT, device=of_device(_DEVICE))
