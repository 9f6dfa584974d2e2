"""What can be wrong with a port, and a finding of one such fault."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from sources.rdma.reports.spans import Span


class Port(NamedTuple):
    host: str
    device: str
    port: str  # empty for a finding on the whole device


class Fault(Enum):
    """The value is the likely cause. A fault comes before those that it can bring about."""

    DEVICE_DOWN = "The adapter hung or left the bus; see the kernel log"
    BAD_CABLE = "A bad cable or module; clean or replace it"
    LINK_DOWN = "Unplugged or switched off; else the cable, switch or subnet manager"
    LINK_DEGRADED = "The link trained low; reseat the cable"
    PCIE_DEGRADED = "The slot or riser; reseat the adapter"
    PCIE_ERRORS = "A poor PCIe signal; reseat the adapter"
    PAUSE_STORM = "This host does not take its packets in time"
    LINK_FLAPPED = "A loose cable, or a reset of the switch port"
    SATURATED = "Errors may be hidden; clear the counter"
    PAUSED = "Congestion, or a storm at another port"
    RETRIES_EXCEEDED = "A peer or the path to it failed"
    RETRANSMITS = "Packet loss on the path"

    @property
    def is_own(self) -> bool:
        """Whether it shows a fault at this port. The others can come from anywhere in the fabric, or prove none."""
        return self not in (Fault.SATURATED, Fault.PAUSED, Fault.RETRIES_EXCEEDED, Fault.RETRANSMITS)


class Finding(Struct, frozen=True):
    port: Port
    fault: Fault
    symptom: str  # what was seen, with its numbers
    spans: list[Span]  # when; merged, and never empty
    amount: int = 0  # by how much a counter grew
