"""What the readings beyond sysfs add to a node agent: ethtool on nine RoCE adapters, and netlink by queue pairs.

The adapters are simulated, so their replies come from files and no firmware's time is in the figures. The queue pairs
are real ones, of Soft-RoCE in the emulated guest, where only the ratio of two times means anything.
"""

import shutil
import statistics
import sys
import time

from benchmarks.harness import Result, simulating
from benchmarks.rdma import cached_bytecode, statsd_agent
from sources.rdma.simulator import RdmaSimulator
from tests.servers.softroce import PROGRAMS, run_in_guest

ADAPTERS = 9
INTERVAL = 1.0
QUEUE_PAIRS = 10_000

# Prints the median CPU time of a poll, kernel included, with one queue pair and then with many.
IN_GUEST = """
import asyncio, ctypes, statistics, struct, sys, time
from pipeline import Context
from sources.rdma import PLUGIN

verbs, pointer = ctypes.CDLL("libibverbs.so.1"), ctypes.c_void_p
verbs.ibv_get_device_list.restype = ctypes.POINTER(pointer)
for call in ("open_device", "alloc_pd", "create_cq", "create_qp"):
    getattr(verbs, f"ibv_{call}").restype = pointer
context = pointer(verbs.ibv_open_device(pointer(verbs.ibv_get_device_list(None)[0])))
domain, queue = pointer(verbs.ibv_alloc_pd(context)), verbs.ibv_create_cq(context, 1, None, None, 0)
reliable_connection = struct.pack("4P5I2i4x", 0, queue, queue, 0, 1, 1, 1, 1, 0, 2, 0)

async def main():
    (target,) = PLUGIN.build(PLUGIN.config(jobs=True), Context("guest", 10, 9)).targets
    for more in (1, int(sys.argv[1]) - 1):
        assert all(verbs.ibv_create_qp(domain, ctypes.create_string_buffer(reliable_connection)) for _ in range(more))
        costs = []
        for _ in range(100):
            start = time.process_time()
            reading = await target.poll(None)
            costs.append(time.process_time() - start)
        assert max(part.values.get("resources/qp", 0) for part in reading.parts) > more
        print(statistics.median(costs))

asyncio.run(main())
"""


def _of_ethtool(line):
    return b"interface" in line and b".info" not in line


def _watch(agent, count_lines, rounds):
    """Yield the CPU seconds of each poll after the first three, and how many of its lines came from ethtool."""
    time.sleep(2.5 * INTERVAL)  # so that each measured interval holds one whole poll
    count_lines()
    start, cpu = time.monotonic(), agent.cpu_seconds()
    for number in range(1, rounds + 1):
        time.sleep(max(0, start + number * INTERVAL - time.monotonic()))
        before, cpu = cpu, agent.cpu_seconds()
        yield cpu - before, count_lines()


def run(options):
    rounds = 10 if options.quick else 60
    simulator = RdmaSimulator(seed=1, roce=ADAPTERS, infiniband=0)
    with simulating(simulator, options.directory, step=INTERVAL / 2) as table, cached_bytecode(options.directory):
        polls, peaks = {}, {}
        for mode in ("catalogued", "off", "catalogued"):  # the first run only writes the bytecode
            settings = {"ethtool": mode, "ethtool_interval": 2 * INTERVAL}
            with statsd_agent(options.directory, table["sysfs"], INTERVAL, _of_ethtool, **settings) as (agent, count):
                polls[mode] = list(_watch(agent, count, rounds if mode in polls else 1))
                peaks[mode] = agent.peak_mib()
    # Every other poll has a read. Comparing polls of one process keeps the machine's drift out of the difference.
    reading, others = ([cpu for cpu, added in polls["catalogued"] if bool(added) == has] for has in (True, False))
    added = statistics.median(added for _, added in polls["catalogued"] if added)
    yield Result(f"StatsD lines from a read of {ADAPTERS} x 631 counters", added, "")
    yield Result("CPU of a poll without a read", statistics.median(others) * 1000, "ms")
    yield Result(
        "CPU that a read adds", (statistics.median(reading) - statistics.median(others)) * 1000, "ms", at_most=5
    )
    yield Result("peak memory that it adds", peaks["catalogued"] - peaks["off"], "MiB", at_most=3)

    if not all(map(shutil.which, PROGRAMS)):
        print("ethtool: to measure real queue pairs, install what tests/servers/softroce.py needs", file=sys.stderr)
        return
    (options.directory / "poll.py").write_text(IN_GUEST)
    count = QUEUE_PAIRS // 10 if options.quick else QUEUE_PAIRS
    output = run_in_guest(options.directory, f"PYTHONPYCACHEPREFIX=$PWD/bytecode python poll.py {count}")
    few, many = map(float, output.split()[-2:])
    yield Result(f"CPU of a poll with {count:,} queue pairs, over that with one", many / few, "x", at_most=1.25)
