"""The table `[[sources.rdma]]`."""

from fnmatch import fnmatchcase
from pathlib import Path

from pipeline import ConfigError, SourceConfig


class RdmaConfig(SourceConfig, frozen=True, kw_only=True):
    sysfs: Path = Path("/sys")
    exclude_devices: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.sysfs.parts[-2:] == ("class", "infiniband"):
            raise ConfigError("sysfs", f"this is the root of sysfs, so write {self.sysfs.parents[1]}")

    def excludes(self, device: str) -> bool:
        return any(fnmatchcase(device, pattern) for pattern in self.exclude_devices)
