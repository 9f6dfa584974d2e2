"""The table `[[sources.rdma]]`."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pipeline import ConfigError, Duration, SourceConfig

_NOT_IN_A_NAME = re.compile(r"[\s,;|/](?![^\[]*\])")  # except within brackets, as in `mlx5_[0,1]`


class RdmaConfig(SourceConfig, frozen=True, kw_only=True):
    sysfs: Path = Path("/sys")
    exclude_devices: tuple[str, ...] = ()
    ethtool: Literal["catalogued", "all", "off"] = "catalogued"
    ethtool_interval: Duration = Duration(30)
    resources: bool = True
    jobs: bool = False

    def __post_init__(self) -> None:
        if self.sysfs.parts[-2:] == ("class", "infiniband"):
            raise ConfigError(
                "sysfs", f"give the root of sysfs, and not a directory in it; write {self.sysfs.parents[1]}"
            )
        for pattern in filter(_NOT_IN_A_NAME.search, self.exclude_devices):
            hint = 'write a list of names or shell patterns, such as ["mlx5_0", "mlx4_*"]'
            raise ConfigError("exclude_devices", f"{pattern!r} is not the name of one device; {hint}")

    def excludes(self, device: str) -> bool:
        return any(fnmatchcase(device, pattern) for pattern in self.exclude_devices)
