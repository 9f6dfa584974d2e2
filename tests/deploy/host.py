"""A bare Debian with no Python and no network, in namespaces of its own. It needs root."""

import json
import os
import signal

import psutil

from tests.servers.base import Server
from tests.servers.downloads import DOWNLOAD_SECONDS, cached
from tests.support.process import Process, run
from tests.support.requirements import requires, unavailable
from tests.support.waiting import wait_until

_PACKAGES = "systemd,libnss-systemd,ca-certificates,curl,rpm"
_ENVIRONMENT = ("env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root")
_CHROOT = 'ip link set lo up && mount -t proc proc "$0/proc" && exec chroot "$0" "$@"'


def in_root(root):
    """The start of a command that runs with this folder as `/`, and with no network but its own loopback."""
    if os.geteuid():
        unavailable("needs root, for chroot")
    return ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", _CHROOT, root]


class Host(Server):
    """With `boot`, systemd is its process 1. Its /packages is a copy of the folder `packages`."""

    def __init__(self, folder, packages, *, boot=False):
        requires("debootstrap", "unshare", "nsenter", "ip")
        if os.geteuid():
            unavailable("needs root, for debootstrap")
        self.root = folder / "root"
        self._packages, self._boot, self._process = packages, boot, None

    def start(self):
        def bootstrap(folder):
            command = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", folder]
            run(command, timeout=DOWNLOAD_SECONDS)

        run(["cp", "-a", cached("debian-bookworm", bootstrap), self.root])
        run(["cp", "-a", self._packages, self.root / "packages"])
        if self._boot:
            requires("systemd-nspawn", hint="systemd-container")
            alone = "--private-network", "--register=no", "--keep-unit", "--link-journal=no", "--console=passive"
            command, first = ["systemd-nspawn", "--boot", *alone, "--directory", self.root], "systemd"
        else:
            command, first = [*in_root(self.root), "sleep", "infinity"], "sleep"
        self._process = Process(command, self.root.with_name("host.log"))
        children = psutil.Process(self._process.pid).children
        (self._init,) = self._process.wait_until(lambda: [child for child in children() if child.name() == first])
        if self._boot:
            self.wait_for("systemctl is-active multi-user.target")

    def close(self):
        if self._process and self._process.running and self._boot:
            self._process.signal(signal.SIGTERM)  # an orderly shutdown, which removes its control groups
            self._process.wait()
        elif self._process:
            self._process.kill()
        run(["rm", "-rf", "--one-file-system", self.root])

    def __call__(self, script):
        """Runs lines of shell that all have to succeed, and returns what they print on both streams."""
        enter = "nsenter", "--target", self._init.pid, "--all", "--root", "--wd"
        return run([*enter, *_ENVIRONMENT, "sh", "-ec", f"exec 2>&1\n{script}"]).strip()

    def wait_for(self, script):
        wait_until(lambda: self(f"if {script}; then echo yes; fi").endswith("yes"), 60, script, interval=0.3)

    def file(self, path):
        return self.root / path.removeprefix("/")

    def show(self, unit, name):
        return self(f"systemctl show --value --property={name} {unit}")

    def log(self, unit):
        """The JSON lines that the unit's present process has logged."""
        lines = self(f"journalctl --sync; journalctl -o cat _SYSTEMD_INVOCATION_ID={self.show(unit, 'InvocationID')}")
        return [json.loads(line) for line in lines.splitlines() if line.startswith("{")]
