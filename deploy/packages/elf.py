"""What compiled files ask of the host that runs them."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

OLDEST_GLIBC = "2.28"  # RHEL 8 has this one, RHEL 9 has 2.34, and Ubuntu 22.04 has 2.35
_GLIBC_LIBRARY = re.compile(r"(ld-linux[\w-]*|lib(c|dl|m|pthread|resolv|rt|util))\.so\.\d")


class BuildError(Exception):
    """The packages cannot be built, or would not run everywhere. The message names the cause."""


class Needs(NamedTuple):
    libraries: set[str]  # other than glibc's own
    glibc: str  # the highest version of any symbol


def compiled_files(tree: Path) -> list[Path]:
    def is_elf(file: Path) -> bool:
        with file.open("rb") as stream:
            return stream.read(4) == b"\x7fELF"

    return [file for file in sorted(tree.rglob("*")) if file.is_file() and not file.is_symlink() and is_elf(file)]


def needs(file: Path) -> Needs:
    text = subprocess.check_output(["readelf", "--wide", "--dynamic", "--version-info", file], text=True)
    libraries = {name for name in re.findall(r"\(NEEDED\).*\[(.*)\]", text) if not _GLIBC_LIBRARY.fullmatch(name)}
    return Needs(libraries, max(re.findall(r"GLIBC_(\d[\d.]*)", text), key=_numbers, default="2"))


def check_portable(files: list[Path], oldest_glibc: str = OLDEST_GLIBC) -> None:
    """Raise `BuildError` unless these files need only each other and that glibc."""
    names = {file.name for file in files}
    faults = []
    for file in files:
        libraries, glibc = needs(file)
        faults += [f"{file.name} needs {name}, which is not bundled" for name in sorted(libraries - names)]
        if _numbers(glibc) > _numbers(oldest_glibc):
            faults.append(f"{file.name} needs glibc {glibc}, and the packages promise {oldest_glibc}")
    if faults:
        raise BuildError("\n".join(faults))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
