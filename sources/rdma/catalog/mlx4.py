"""ConnectX-3 and earlier. `sq` is the send queue, so the requester; `rq` is the receive queue, so the responder."""

from sources.rdma.catalog import shared
from sources.rdma.catalog.rows import WRAPS_PER_ERROR, Driver, Table, all_read_as, counter, of_device

_ERRORS: Table = {
    "rq_num_dup": shared.DUPLICATE_REQUEST,
    "rq_num_oos": shared.OUT_OF_SEQUENCE,
    "rq_num_rnr": shared.RNR_NAK_SENT,
    "rq_num_lle": shared.RESP_LENGTH_ERROR,
    "rq_num_rae": shared.RESP_ACCESS_ERRORS,
    "rq_num_wrfe": shared.RESP_FLUSH_ERROR,
    "rq_num_lpe": shared.RESP_OTHER_ERRORS.where(reason="local_protection"),
    "rq_num_lqpoe": shared.RESP_OTHER_ERRORS.where(reason="local_qp_operation"),
    "rq_num_rire": shared.RESP_OTHER_ERRORS.where(reason="invalid_request"),
    "sq_num_to": shared.ACK_TIMEOUT,
    "sq_num_oos": shared.PACKET_SEQ_ERR,
    "sq_num_rnr": shared.RNR_NAK_RECEIVED,
    "sq_num_rae": shared.REQ_ACCESS_ERRORS,
    "sq_num_rire": shared.REQ_INVALID_REQUEST,
    "sq_num_wrfe": shared.REQ_FLUSH_ERROR,
    "sq_num_tree": shared.RETRIES_EXCEEDED,
    "sq_num_rree": shared.RNR_RETRIES_EXCEEDED,
    "sq_num_bre": shared.REQ_OTHER_ERRORS.where(reason="bad_response"),
    "sq_num_lle": shared.REQ_OTHER_ERRORS.where(reason="local_length"),
    "sq_num_lpe": shared.REQ_OTHER_ERRORS.where(reason="local_protection"),
    "sq_num_lqpoe": shared.REQ_OTHER_ERRORS.where(reason="local_qp_operation"),
    "sq_num_mwbe": shared.REQ_OTHER_ERRORS.where(reason="memory_window_bind"),
    "sq_num_roe": shared.REQ_OTHER_ERRORS.where(reason="remote_operation"),
}
_DEVICE_ONLY: Table = {
    "num_cqovf": counter("completion_queue_overflows", "Times a completion queue overflowed."),
    "rq_num_udsdprd": counter("receive_datagram_discards", "Datagrams dropped for lack of a receive buffer."),
}

DRIVER = Driver(
    name="mlx4",
    parents=("mlx4_core",),
    port=all_read_as(WRAPS_PER_ERROR, _ERRORS),
    device=of_device(all_read_as(WRAPS_PER_ERROR, {**_ERRORS, **_DEVICE_ONLY})),
)
