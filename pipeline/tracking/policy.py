"""How a target is tracked."""

from msgspec import Struct, field

from pipeline.records import Lease


class Policy(Struct, frozen=True):
    """The settings of a source table that the tracker needs."""

    interval: float
    heartbeat: float | None = None
    max_series: int = 2_000_000
    lease: Lease = field(default_factory=Lease)
