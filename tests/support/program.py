"""The installed `clustertap` command, run as a user runs it.

def test_service(program):  # the fixture kills whatever is still running at the end
    service = program("run", "-c", config, env={"PASSWORD": "secret"})
    service.wait_until(lambda: len(service.records()) > 10, what="ten records")
    assert service.stop() == 0

def test_one_shot():
    assert run_clustertap("--version").returncode == 0
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.process import Process, environment

CLUSTERTAP = Path(sys.executable).with_name("clustertap")


class Program(Process):
    """A running `clustertap ARGS`, with stdout and stderr (`log`) in files under `directory`."""

    def __init__(self, directory, *args, env=None, cwd=None):
        self.stdout_path = Path(directory, "stdout")
        super().__init__([CLUSTERTAP, *args], Path(directory, "stderr"), stdout_path=self.stdout_path, env=env, cwd=cwd)

    @property
    def stdout(self):
        return self.stdout_path.read_text(errors="replace")

    def records(self, name=None):
        """The JSON lines written so far, or those with this name. A line that is still being written is left out."""
        records = [json.loads(line) for line in self.stdout_path.read_bytes().split(b"\n")[:-1]]
        return [record for record in records if name in (None, record["name"])]

    def wait_for_log(self, text, timeout=60):
        self.wait_until(lambda: text in self.log, timeout, f"{text!r} in the log")


def run_clustertap(*args, env=None, cwd=None, stdin="", timeout=120):
    """Runs a command to its end. The result has `returncode`, and `stdout` and `stderr` as text."""
    command = [CLUSTERTAP, *map(str, args)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=environment(env), cwd=cwd, timeout=timeout
    )
