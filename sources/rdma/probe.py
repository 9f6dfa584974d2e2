"""Describes every port for `check --probe`, and judges whether it is down, degraded or has errors. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pipeline import ProbeWarning, is_saturated
from sources.rdma.catalog import PHYSICAL_STATE, ROWS, STATE
from sources.rdma.catalog.status import PHYSICAL_STATES, STATES
from sources.rdma.collectors.base import Collected
from sources.rdma.collectors.manager import PartName
from sources.rdma.collectors.pcie import PcieCollector
from sources.rdma.sysfs.device import DeviceReading, PortReading
from sources.rdma.view import CABLE_ERRORS

WATCH_SECONDS = 1.0  # between the two reads that show whether errors grow
_ACTIVE = (4, 5)
_STRAY_ERRORS = 1  # a healthy link has one now and then, and that must not drain its node


def first_names(names: Iterable[str]) -> str:
    """List a few names, and count the others."""
    ordered = sorted(names)
    return ", ".join(ordered[:4]) + (f" and {len(ordered) - 4} more" if len(ordered) > 4 else "")


def report(
    readings: Mapping[str, DeviceReading],
    later: Mapping[str, DeviceReading],
    results: Mapping[PartName, Collected],
    problems: Mapping[str, str],
) -> str:
    """Return a summary, and a line for each port. With any fault, raise that and the faults as a `ProbeWarning`.

    `later` is a second read of the devices.
    """
    ports = {
        (device, number): port
        for device, reading in sorted(readings.items())
        for number, port in reading.ports.items()
        if number
    }
    lines, faults = [], []
    for (device, number), port in ports.items():
        pcie = results.get(PartName(device, kind=PcieCollector.kind), Collected()).values
        cells = [_state(port), str(port.link or ""), port.plan.labels["interface"], _pcie_link(pcie)]
        lines.append(f"{device}/{number}: {', '.join(filter(None, cells))}")
        if fault := _link_fault(port, ports.values()):
            faults.append(f"{device}/{number}: {fault}")
        again = later.get(device, DeviceReading()).ports.get(number, port)
        faults += [f"{device}/{number}: {fault}" for fault in _cable_faults(port, again)]
    faults += [f"{name.device}: {fault}" for name, result in results.items() if (fault := _pcie_fault(result.values))]
    faults += [f"{subject}: {text}" for subject, text in problems.items()]

    by_driver = defaultdict(list)
    for device, reading in sorted(readings.items()):
        by_driver[reading.driver or "unknown driver"].append(device)
    summary = "; ".join(f"{first_names(names)} ({driver})" for driver, names in by_driver.items())
    text = "\n".join(filter(None, [summary, *lines, *(f"warning: {fault}" for fault in faults)]))
    if faults:
        raise ProbeWarning(text)
    return text


def _state(port: PortReading) -> str:
    state = STATES.get(port.values.get(STATE, -1), "unknown state")
    physical = PHYSICAL_STATES.get(port.values.get(PHYSICAL_STATE, -1))
    return state if port.values.get(STATE) in _ACTIVE or not physical else f"{state} ({physical})"


def _link_fault(port: PortReading, others: Iterable[PortReading]) -> str:
    """Say what is wrong with a link. The kernel gives no highest speed, so ports of the same kind are the measure."""
    state = port.values.get(STATE)
    if state is not None and state not in _ACTIVE:
        if STATES.get(state) == "init":
            return "the link is up, but no subnet manager has configured it"
        return "the link is not active; check its cable and switch port, or use exclude_devices if it is unused"
    if port.link is None:
        return ""
    fastest = max(other.link.speed for other in others if other.link and _kind(other) == _kind(port))
    if port.link.speed < fastest:
        return (
            f"the link runs at {port.link}, and another of its kind here at {fastest * 8 / 1e9:g} Gb/s; check its cable"
        )
    if port.link.lanes == 1 and port.plan.labels["link_layer"] == "infiniband":
        return "the link runs on a single lane; check its cable"
    return ""


def _cable_faults(port: PortReading, later: PortReading) -> Iterator[str]:
    """Say which counters of errors on the wire grew between two reads, and which are stuck and so cannot."""
    grown = {}
    for key, value in port.values.items():
        if key in ROWS and (metric := ROWS[key].metric).name in CABLE_ERRORS:
            name = metric.name.rpartition(".")[2]
            if is_saturated(metric.falls, value):
                yield f"{name} is stuck at its maximum of {value:,}, which hides new errors; clear the counter"
            elif (growth := later.values.get(key, value) - value) > 0:
                grown[name] = growth
    if sum(grown.values()) > _STRAY_ERRORS:
        counts = ", ".join(f"{name} +{growth:,}" for name, growth in sorted(grown.items()))
        yield f"errors grew during the check ({counts}); clean or replace its cable"


def _kind(port: PortReading) -> object:
    """Return what ports of one model and link layer share. A port of no known model is of its own kind."""
    labels = port.plan.labels
    return (labels["board"], labels["link_layer"]) if labels["board"] else id(port)


def _pcie_link(values: Mapping[str, int], prefix: str = "current") -> str:
    speed, width = values.get(f"pcie/{prefix}_link_speed"), values.get(f"pcie/{prefix}_link_width")
    return f"PCIe {speed / 1e9:g} GT/s x{width}" if speed and width else ""


def _pcie_fault(values: Mapping[str, int]) -> str:
    """Say whether a PCIe link runs below what both the adapter and its slot can do."""
    best = {}
    for measure in ("speed", "width"):
        limits = [values[key] for prefix in ("max", "../max") if (key := f"pcie/{prefix}_link_{measure}") in values]
        best[f"pcie/current_link_{measure}"] = min(limits, default=0)
    if _pcie_link(values) and any(values[key] < limit for key, limit in best.items()):
        return f"it runs at {_pcie_link(values)}, below {_pcie_link(best) or 'its highest'}; reseat the adapter"
    return ""
