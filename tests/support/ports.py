"""Loopback ports for servers that a test starts."""

import fcntl
import functools
import itertools
import os
import socket
import tempfile

# Below the kernel's ephemeral range, so no outgoing connection takes a port while its server is down.
PORTS = range(20000, 32000)

_candidates = (PORTS[n % len(PORTS)] for n in itertools.count(os.getpid() * 101))


def free_port():
    """A port that is free for TCP and UDP, and that no other test run is given while this one lives."""
    for port in itertools.islice(_candidates, len(PORTS)):
        try:
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                with socket.socket(type=kind) as probe:
                    probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        return port
    raise RuntimeError(f"no free port in {PORTS}")


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex(("127.0.0.1", port)) == 0


@functools.cache
def _reservations():
    """A file in which a lock on byte N reserves port N."""
    path = os.path.join(tempfile.gettempdir(), f"clustertap-test-ports-{os.getuid()}")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
