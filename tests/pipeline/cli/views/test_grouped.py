from pipeline import Batch, Point
from pipeline.cli.views import grouped
from tests.support.samples import counter, gauge

PORT = {"device": "mlx5_1", "host": "gpu-b", "port": "1"}


def test_samples_go_under_their_labels_and_no_label_is_broken():
    names = {"lid": "23", "node_description": "gpu-b mlx5_1", "port_guid": "a088:c203:0000:0003"}
    series = [
        gauge("rdma.port.link_info", **PORT, **names),
        counter("rdma.port.symbol_errors", **PORT),
        counter("rdma.port.link_downed", **PORT),
    ]
    batch = Batch(series, [Point(9, 1), Point(9, 578, 0, 17, 17.0), Point(9, 255, 0, 0, 0.0, ("saturated",))])
    assert (grouped.fits(batch, 250), grouped.fits(batch, 80)) == (True, False)
    assert list(grouped.lines(batch, 60)) == [
        "device=mlx5_1 host=gpu-b port=1",
        "  rdma.port.symbol_errors  578  +17  17/s",
        "  rdma.port.link_downed    255   +0   0/s  [saturated]",
        "device=mlx5_1 host=gpu-b lid=23",
        '    node_description="gpu-b mlx5_1" port=1',
        "    port_guid=a088:c203:0000:0003",
        "  rdma.port.link_info  1",
    ]
