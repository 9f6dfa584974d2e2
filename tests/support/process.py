"""A child process that writes to files and is always reaped."""

import contextlib
import os
import shlex
import signal
import subprocess
from pathlib import Path

import psutil

from tests.support.waiting import wait_until


class Process:
    """Starts at once. `env` adds to this process's environment, and a value of None removes a variable."""

    def __init__(self, command, log_path, *, stdout_path=None, env=None, cwd=None):
        self.command = [str(word) for word in command]
        self.log_path = Path(log_path)
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log, open(stdout_path or log_path, "ab") as stdout:
            self._popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log, env=environment(env), cwd=cwd
            )
        self.pid = self._popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def signal(self, number):
        self._popen.send_signal(number)

    def pause(self):
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def wait(self, timeout=60):
        """The exit code. A process that does not end in time is killed, and the test fails."""
        try:
            return self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s\n{self.describe()}") from None

    def stop(self, timeout=60):
        """SIGTERM; returns the exit code."""
        self.signal(signal.SIGTERM)
        self.resume()
        return self.wait(timeout)

    def kill(self):
        """SIGKILL, to the process and its descendants. Does nothing if it has ended."""
        if self.running:
            descendants = psutil.Process(self.pid).children(recursive=True)
            self._popen.kill()
            for descendant in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    descendant.kill()
        return self._popen.wait()

    def wait_until(self, predicate, timeout=60, what="the condition", *, interval=0.1):
        """Waits for a true result and returns it. Fails with the end of the log, at once if the process has ended."""

        def check():
            was_running = self.running
            result = predicate()
            if not result and not was_running:
                raise AssertionError(f"exit code {self.returncode} while waiting for {what}")
            return result

        try:
            return wait_until(check, timeout, what, interval=interval)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.describe()}") from None

    def describe(self, lines=40):
        tail = "\n".join(self.log.splitlines()[-lines:])
        return f"$ {shlex.join(self.command)}\nThe end of {self.log_path}:\n{tail}"


def environment(changes):
    return {name: str(value) for name, value in (os.environ | (changes or {})).items() if value is not None}


def run(command, *, timeout=180, env=None, cwd=None):
    """Runs a command that has to succeed, and returns its stdout."""
    command = [str(word) for word in command]
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        env=environment(env),
        cwd=cwd,
    )
    if result.returncode:
        output = f"{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
        raise AssertionError(f"exit code {result.returncode} from {shlex.join(command)}\n{output}")
    return result.stdout
