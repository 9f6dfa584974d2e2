"""An example source: the block devices in Linux's /proc/diskstats."""

from pathlib import Path

import anyio

from pipeline import (
    Context,
    Kind,
    Metric,
    Part,
    Reading,
    Source,
    SourceConfig,
    SourceError,
    SourcePlugin,
    Target,
    Wraps,
)

DEVICE = ("device",)

# By column of the file, counted from 0.
COLUMNS = {
    # A sector is 512 bytes here, whatever the device's own size.
    5: Metric("disk.device.read_bytes", Kind.COUNTER, "Data read.", "bytes", DEVICE, scale=512),
    9: Metric("disk.device.written_bytes", Kind.COUNTER, "Data written.", "bytes", DEVICE, scale=512),
    11: Metric("disk.device.pending_requests", Kind.GAUGE, "Requests in flight.", labels=DEVICE),
    # Milliseconds in 32 bits, so a busy disk wraps after 49 days. The top rate leaves room for coarse ticks.
    12: Metric(
        "disk.device.busy_seconds",
        Kind.COUNTER,
        "Time with a request in flight.",
        "seconds",
        DEVICE,
        divisor=1000,
        falls=Wraps(bits=32, top_rate=2000),
    ),
}


class DiskstatsConfig(SourceConfig, frozen=True, kw_only=True):
    procfs: Path = Path("/proc")


class Disks(Target[None]):
    local = True

    def __init__(self, config: DiskstatsConfig, context: Context) -> None:
        self.name = f"diskstats{config.procfs}"
        self.labels = {"host": context.hostname}
        self._procfs = anyio.Path(config.procfs)

    async def poll(self, memory: None) -> Reading[None]:
        try:
            boot_id = await (self._procfs / "sys/kernel/random/boot_id").read_text()
            text = await (self._procfs / "diskstats").read_text(errors="replace")
        except OSError as error:
            raise SourceError(f"cannot read {error.filename}: {error.strerror}; check procfs") from None
        values, problems = parse(text)
        return Reading(parts=[Part(values=values, epoch=boot_id)], problems=problems)

    def resolve(self, part: str, key: str) -> tuple[Metric, dict[str, str]]:
        device, column = key.split()
        return COLUMNS[int(column)], {"device": device}


def parse(text: str) -> tuple[dict[str, int], dict[str, str]]:
    """Values by raw key, and what was wrong. A bad line costs only itself."""
    values: dict[str, int] = {}
    problems = {}
    for fields in filter(None, map(str.split, text.splitlines())):
        try:
            values |= {f"{fields[2]} {column}": int(fields[column]) for column in COLUMNS}
        except (IndexError, ValueError):
            problems["diskstats"] = "skipped a line that is cut short or holds no numbers"
    return values, problems


PLUGIN = SourcePlugin(
    config=DiskstatsConfig,
    build=lambda config, context: Source([Disks(config, context)]),
    metrics=list(COLUMNS.values()),
    labels=("host",),
)
