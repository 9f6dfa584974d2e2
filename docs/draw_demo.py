"""Remakes demo.svg, the README's picture, from the start of a real run: uv run python docs/draw_demo.py"""

import io
import os
import pty
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from pipeline.records import FLAGS, RESET

COLUMNS = 100

# rich's own template fetches a font from the web, which GitHub does not allow in an image.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
.{unique_id}-title {{ font: bold 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def first_lines() -> str:
    """Return what the demo shows on a terminal, up to the end of its first reset."""
    reading, terminal = pty.openpty()
    command = [sys.executable, "-m", "pipeline", "demo", "--duration", "10s"]
    shown = ""
    with open(reading) as screen, subprocess.Popen(command, stdout=terminal, env={"COLUMNS": str(COLUMNS)}):
        os.close(terminal)
        while FLAGS[RESET] not in " ".join(Text.from_ansi(shown).plain.split()):
            shown += screen.readline()
    return shown.rstrip()


if __name__ == "__main__":
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(first_lines()))
    picture = console.export_svg(title="clustertap demo", theme=MONOKAI, code_format=TEMPLATE, unique_id="t")
    Path(__file__).with_name("demo.svg").write_text(picture, encoding="utf-8")
