"""Lists the entry points of the packages in the folders of `sys.path`.

`importlib.metadata` does the same, but brings in `email` and `zipfile`, which cost every node agent 1.5 MiB for good.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def in_group(group: str) -> Mapping[str, str]:
    """Return each entry point's `module:attribute` by its name. Of two with one name, the earlier on the path wins."""
    found: dict[str, str] = {}
    for text in _files():
        section = ""
        for line in map(str.strip, text.splitlines()):
            if line.startswith("["):
                section = line.strip("[]")
            elif section == group and "=" in line and not line.startswith("#"):
                name, _, reference = line.partition("=")
                found.setdefault(name.strip(), reference.partition("[")[0].replace(" ", ""))  # extras may follow
    return found


@cache
def _files() -> list[str]:
    """Return the text of each package's `entry_points.txt`. A package hides later ones of its name."""
    folders: dict[str, Path] = {}
    for folder in _metadata_folders():
        name = folder.stem if folder.suffix else folder.parent.name
        folders.setdefault(re.sub(r"[_.]+", "_", name.partition("-")[0].lower()), folder)
    texts = []
    for folder in folders.values():
        with suppress(OSError):
            texts.append((folder / "entry_points.txt").read_text("utf-8", "replace"))
    return texts


def _metadata_folders() -> Iterator[Path]:
    for place in sys.path:
        with suppress(OSError):
            names = os.listdir(place or ".")
            yield from (Path(place, name) for name in names if name.endswith((".dist-info", ".egg-info", "EGG-INFO")))
