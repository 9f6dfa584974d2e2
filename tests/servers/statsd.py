"""Etsy's real statsd server, on UDP and TCP at one `address`, and on a Unix stream socket at `socket_path`.

    def test_totals(statsd):
        ...  # send to statsd.address
        wait_until(lambda: statsd.counters() == {"rdma.port.transmit_bytes;device=mlx5_0": 100})

The keys are as statsd makes them: DogStatsD's tags become `name;k=v`, and the whole is then sanitized unless
`sanitize=False`. A counter is the total of all that has arrived since the start. Values are doubles.
"""

import json
import tempfile
from pathlib import Path

from tests.servers.base import START_SECONDS, Server, answers, fetch_json
from tests.servers.downloads import DOWNLOAD_SECONDS, cached
from tests.support.ports import free_port
from tests.support.process import Process, run
from tests.support.requirements import requires

VERSION = "0.9.0"


def installation():
    def install(folder):
        requires("npm")
        options = ["--prefix", folder, "--omit=optional", "--ignore-scripts", "--no-audit", "--no-fund"]
        run(["npm", "install", *options, f"statsd@{VERSION}"], timeout=DOWNLOAD_SECONDS)

    requires("node")
    return cached(f"statsd-{VERSION}", install) / "node_modules" / "statsd"


class Statsd(Server):
    def __init__(self, directory, *, sanitize=True):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.process = None
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._main = installation() / "stats.js"
        self._sockets = tempfile.TemporaryDirectory()  # a test's own folder can be too long for a socket's path
        self.socket_path = Path(self._sockets.name, "statsd.sock")
        self._config = {
            "servers": [
                {"server": "./servers/udp", "address": "127.0.0.1", "port": self.port},
                {"server": "./servers/tcp", "address": "127.0.0.1", "port": self.port},
                {"server": "./servers/tcp", "socket": str(self.socket_path)},
            ],
            "mgmt_address": "127.0.0.1",
            "mgmt_port": free_port(),
            "backends": [str(Path(__file__).with_name("statsd_totals.js"))],
            "totalsPort": free_port(),
            "flushInterval": 200,
            "keyNameSanitize": sanitize,
            "automaticConfigReload": False,
        }
        self._url = f"http://127.0.0.1:{self._config['totalsPort']}/"

    def start(self):
        """Starts the server, with nothing counted; after `kill`, on the same ports."""
        self.socket_path.unlink(missing_ok=True)
        config = self.directory / "config.js"
        config.write_text(json.dumps(self._config))
        self.process = Process(["node", self._main, config], self.directory / "statsd.log")
        self.process.wait_until(lambda: answers(self._url), START_SECONDS, "statsd to start")

    def kill(self):
        self.process.kill()

    def close(self):
        if self.process:
            self.kill()
        self._sockets.cleanup()

    def counters(self):
        return self._read("counters")

    def gauges(self):
        return self._read("gauges")

    def bad_lines(self):
        """How many lines statsd has refused. They are in `process.log`."""
        return fetch_json(self._url)["counters"]["statsd.bad_lines_seen"]

    def _read(self, kind):
        return {key: value for key, value in fetch_json(self._url)[kind].items() if not key.startswith("statsd.")}
