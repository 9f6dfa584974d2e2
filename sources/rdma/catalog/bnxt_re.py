"""Broadcom NetXtreme-E. The true width of its 64-bit fields is not known, so a fall is a reset."""

from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import Driver, Table, counter, gauge

_GOOD_PACKETS = counter("receive_good_packets", "RoCE packets received without error.")
_GOOD_BYTES = counter("receive_good_bytes", "RoCE data received without error.")

_TRAFFIC: Table = {
    "tx_bytes": shared.TRANSMIT_BYTES,
    "rx_bytes": shared.RECEIVE_BYTES,
    "tx_pkts": shared.TRANSMIT_PACKETS,
    "rx_pkts": shared.RECEIVE_PACKETS,
    "tx_roce_only_bytes": counter("transmit_roce_only_bytes", "RoCE data sent, without congestion notifications."),
    "rx_roce_only_bytes": counter("receive_roce_only_bytes", "RoCE data received, without congestion notifications."),
    "tx_roce_only_pkts": counter("transmit_roce_only_packets", "RoCE packets sent, other than notifications."),
    "rx_roce_only_pkts": counter("receive_roce_only_packets", "RoCE packets received, other than notifications."),
    "rx_roce_good_pkts": _GOOD_PACKETS,
    "rx_roce_good_bytes": _GOOD_BYTES,
    "tx_write_req": shared.TRANSMIT_WRITE_REQUESTS,
    "tx_read_req": shared.TRANSMIT_READ_REQUESTS,
    "tx_send_req": shared.TRANSMIT_SEND_REQUESTS,
    "tx_atomic_req": counter("transmit_atomic_requests", "Outgoing atomic operations."),
    "tx_read_resp": counter("transmit_read_responses", "Answers sent to peers' RDMA reads."),
    "rx_write_req": shared.RECEIVE_WRITE_REQUESTS,
    "rx_read_req": shared.RECEIVE_READ_REQUESTS,
    "rx_send_req": shared.RECEIVE_SEND_REQUESTS,
    "rx_atomic_req": shared.RECEIVE_ATOMIC_REQUESTS,
    "rx_read_resp": counter("receive_read_responses", "Answers received to RDMA reads."),
    "tx_cnp_pkts": shared.CNP_SENT,
    "rx_cnp_pkts": shared.CNP_HANDLED,
    "rx_ecn_marked_pkts": shared.ECN_MARKED,
}

_RESPONDER_REASONS = {
    "res_exceed_max": "message_too_long",
    "res_length_mismatch": "length_mismatch",
    "res_opcode_err": "bad_opcode",
    "res_unsup_opcode": "unsupported_opcode",
    "res_unaligned_atomic": "unaligned_atomic",
    "res_irrq_oflow": "read_queue_overflow",
    "res_rem_inv_err": "remote_invalidate",
    "res_mem_err": "memory",
    "res_srq_err": "shared_receive_queue",
    "res_srq_load_err": "shared_receive_queue_load",
    "res_cmp_err": "completion",
    "res_cq_load_err": "completion_queue_load",
    "res_invalid_dup_rkey": "duplicate_invalid_key",
    "res_wqe_format_err": "malformed_work_request",
    "res_rx_invalid_rkey": "receive_invalid_key",
    "res_rx_domain_err": "receive_domain",
    "res_rx_no_perm": "receive_permission",
    "res_rx_range_err": "receive_range",
    "res_rx_pci_err": "receive_pci",
    "res_tx_invalid_rkey": "transmit_invalid_key",
    "res_tx_domain_err": "transmit_domain",
    "res_tx_no_perm": "transmit_permission",
    "res_tx_range_err": "transmit_range",
    "res_tx_pci_err": "transmit_pci",
}

_ERRORS: Table = {
    "tx_roce_errors": shared.TRANSMIT_ERRORS,
    "rx_roce_errors": shared.RECEIVE_ERRORS,
    "tx_roce_discards": shared.TRANSMIT_DISCARDS,
    "rx_roce_discards": shared.RECEIVE_DISCARDS,
    "rx_out_of_buffer": shared.OUT_OF_BUFFER,
    "oos_drop_count": shared.OUT_OF_SEQUENCE,
    "dup_req": shared.DUPLICATE_REQUEST,
    "to_retransmits": shared.ACK_TIMEOUT,
    "seq_err_naks_rcvd": shared.PACKET_SEQ_ERR,
    "rnr_naks_rcvd": shared.RNR_NAK_RECEIVED,
    "missing_resp": shared.IMPLIED_NAK,
    "max_retry_exceeded": shared.RETRIES_EXCEEDED,
    "remote_invalid_req_err": shared.REQ_INVALID_REQUEST,
    "remote_access_err": shared.REQ_ACCESS_ERRORS,
    "res_exceeds_wqe": shared.RESP_LENGTH_ERROR,
    "recoverable_errors": counter("recoverable_errors", "Errors from which the adapter recovered."),
    "unrecoverable_err": shared.FATAL_ERRORS,
    "bad_resp_err": shared.REQ_OTHER_ERRORS.where(reason="bad_response"),
    "local_qp_op_err": shared.REQ_OTHER_ERRORS.where(reason="local_qp_operation"),
    "local_protection_err": shared.REQ_OTHER_ERRORS.where(reason="local_protection"),
    "mem_mgmt_op_err": shared.REQ_OTHER_ERRORS.where(reason="memory_management"),
    "remote_op_err": shared.REQ_OTHER_ERRORS.where(reason="remote_operation"),
    **{file: shared.RESP_OTHER_ERRORS.where(reason=reason) for file, reason in _RESPONDER_REASONS.items()},
}

_ACTIVE = gauge("active_resources", "Verbs objects in use, such as queue pairs (qp) and memory regions (mr).")
_PEAK = gauge("peak_resources", "The most verbs objects that were ever in use at once.")
_RESOURCES = ("pd", "ah", "qp", "srq", "cq", "mr", "mw")
_ACTIVE_QPS = gauge("active_queue_pairs", "Reliable connected (rc) and unreliable datagram (ud) queue pairs in use.")
_PEAK_QPS = gauge("peak_queue_pairs", "The most queue pairs of a type that were ever in use at once.")

_HOUSEKEEPING: Table = {
    **{f"active_{resource}s": _ACTIVE.where(resource=resource) for resource in _RESOURCES},
    **{f"watermark_{resource}s": _PEAK.where(resource=resource) for resource in _RESOURCES},
    **{f"active_{transport}_qps": _ACTIVE_QPS.where(type=transport) for transport in ("rc", "ud")},
    **{f"watermark_{transport}_qps": _PEAK_QPS.where(type=transport) for transport in ("rc", "ud")},
    "resize_cq_cnt": counter("completion_queue_resizes", "Times a completion queue was resized."),
    "pacing_alerts": counter("doorbell_pacing_alerts", "Times the doorbell queue was reported as filling up."),
    "pacing_reschedule": counter("doorbell_pacing_reschedules", "Times doorbell pacing was prolonged."),
    "pacing_complete": counter("doorbell_pacing_completions", "Times doorbell pacing ended."),
    "db_fifo_register": gauge("doorbell_fifo_register", "The raw register of the doorbell queue."),
}

_SINCE_2025: Table = {
    "rx_write_requests": shared.RECEIVE_WRITE_REQUESTS,
    "rx_read_requests": shared.RECEIVE_READ_REQUESTS,
    "rx_atomic_requests": shared.RECEIVE_ATOMIC_REQUESTS,
    "rx_good_pkts": _GOOD_PACKETS,
    "rx_good_bytes": _GOOD_BYTES,
    "out_of_buffer": shared.OUT_OF_BUFFER,
    "out_of_sequence": shared.OUT_OF_SEQUENCE,
    "duplicate_request": shared.DUPLICATE_REQUEST,
    "local_ack_timeout_err": shared.ACK_TIMEOUT,
    "packet_seq_err": shared.PACKET_SEQ_ERR,
    "rnr_nak_retry_err": shared.RNR_NAK_RECEIVED,
    "implied_nak_seq_err": shared.IMPLIED_NAK,
    "req_cqe_error": shared.REQ_CQE_ERROR,
    "resp_cqe_error": shared.RESP_CQE_ERROR,
    "req_remote_invalid_request": shared.REQ_INVALID_REQUEST,
    "req_remote_access_errors": shared.REQ_ACCESS_ERRORS,
    "resp_remote_access_errors": shared.RESP_ACCESS_ERRORS,
    "resp_local_length_error": shared.RESP_LENGTH_ERROR,
    "np_cnp_pkts": shared.CNP_SENT,
    "np_cnp_sent": shared.CNP_SENT,
    "rp_cnp_handled": shared.CNP_HANDLED,
    "np_ecn_marked_roce_packets": shared.ECN_MARKED,
}

DRIVER = Driver(name="bnxt_re", parents=("bnxt_en",), port={**_TRAFFIC, **_ERRORS, **_HOUSEKEEPING, **_SINCE_2025})
