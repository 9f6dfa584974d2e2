"""Which files of a device are read, in what order, and under which raw keys.

Traffic can show in up to three directories of a port. Each series is given to one file, and the others are not read.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping

from msgspec import Struct, json

from pipeline.text import valid_text
from sources.rdma.catalog import PHYSICAL_STATE, ROWS, SPEED, STATE, mlx5, row_of, standard
from sources.rdma.catalog.rows import Driver
from sources.rdma.files import list_names
from sources.rdma.identity import describe_device, describe_port, find_driver

INFO_PREFIX = "info/"  # the labels follow as JSON, so that a change of label is a change of key

_COUNTER_DIRECTORIES = ("hw_counters", "counters", "counters_ext")
_SUMS = {key: tuple(key.replace("+", f"+{key.partition('/')[0]}/").split("+")) for key in ROWS if "+" in key}
_SUMS_WITH = {term: [total for total in _SUMS if term in _SUMS[total]] for terms in _SUMS.values() for term in terms}


class Plan(Struct):
    """How to read one port, or the device's own counters."""

    paths: dict[str, str] = {}  # by raw key, in the order of reading
    sums: dict[str, tuple[str, ...]] = {}  # the keys to add up, by the key of their sum
    info: str | None = None
    owners: dict[Hashable, str] = {}  # the key that has each series

    def replaces(self, key: str) -> bool:
        """Whether the series of an earlier key now comes from another one."""
        return self.owners.get(_series_of(key), key) != key

    def claim(self, key: str) -> bool:
        return self.owners.setdefault(_series_of(key), key) == key


class Layout(Struct):
    driver: str
    plans: Mapping[str, Plan]  # by port; the device's own is under ""
    directories: list[str]  # those whose entries it depends on
    has_counters: bool


def _series_of(key: str) -> Hashable:
    if key.startswith(INFO_PREFIX):
        return INFO_PREFIX
    row = ROWS.get(key)
    return (row.metric.name, *row.labels.values()) if row else key


def survey(device: str) -> Layout:
    """List a device's directories, and read what describes it."""
    ports = [port for port in list_names(f"{device}/ports") if port.isascii() and port.isdigit()]
    directories = [f"{device}/hw_counters"]
    directories += [f"{device}/ports/{port}/{directory}" for port in ports for directory in _COUNTER_DIRECTORIES]
    files = {path: [name for name in list_names(path) if name != "lifespan"] for path in directories}
    driver = find_driver(device, {name for path in files if path.endswith("/hw_counters") for name in files[path]})
    labels = describe_device(device, driver)

    plans = {"": _plan(_hardware_files(f"{device}/hw_counters", files, f"{_table(driver)}.device"))}
    for port in ports:
        plan = plans[port] = _plan(_port_files(f"{device}/ports/{port}", files, driver))
        plan.info = INFO_PREFIX + json.encode(labels | describe_port(device, port)).decode()
        plan.claim(plan.info)
    parents = [device, f"{device}/ports", *(f"{device}/ports/{port}" for port in ports)]
    return Layout(driver.name, plans, [*parents, *filter(files.get, files)], any(files.values()))


def _table(driver: Driver) -> str:
    return driver.name if driver.port else "hw_counters"


def _plan(candidates: Iterable[tuple[str, str]]) -> Plan:
    """Of the keys for one series, the first wins."""
    plan = Plan()
    for key, path in candidates:
        if plan.claim(key):
            plan.paths[key] = path
            for total in _SUMS_WITH.get(key, ()):
                if plan.paths.keys() >= set(_SUMS[total]) and plan.claim(total):
                    plan.sums[total] = _SUMS[total]
    return plan


def _hardware_files(directory: str, files: Mapping[str, list[str]], table: str) -> Iterator[tuple[str, str]]:
    for name in sorted(files[directory], key=lambda name: not name.endswith(mlx5.READ_FIRST)):
        yield f"{table}/{valid_text(name)}", f"{directory}/{name}"


def _port_files(port: str, files: Mapping[str, list[str]], driver: Driver) -> Iterator[tuple[str, str]]:
    """A driver's own counters come first: where it has both, the standard ones are the likelier to fail."""
    names = files[f"{port}/counters"]
    wide = driver.wide or any(name in standard.BY_DESTINATION for name in names)

    def table_of(name: str) -> str:
        if name in driver.standard:
            return f"counters.{driver.name}"
        return "counters.narrow" if name in standard.NARROW and not wide else "counters"

    # Traffic first, so that it is read as close as can be to the time that it is given.
    names = sorted(names, key=lambda name: name not in standard.TRAFFIC)
    plain = [(f"{table_of(name)}/{valid_text(name)}", f"{port}/counters/{name}") for name in names]
    extended = _hardware_files(f"{port}/counters_ext", files, "counters_ext")
    yield from _hardware_files(f"{port}/hw_counters", files, _table(driver))
    yield from [*plain, *extended] if wide else [*extended, *plain]
    yield from ((key, f"{port}/{row_of(key).metric.raw}") for key in (STATE, PHYSICAL_STATE, SPEED))
