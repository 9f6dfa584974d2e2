"""One process polls 2,000 Mesos agents every 10 s, while 100 of them hang.

The yardstick is a process that makes the same requests with httpx on the same schedule, and does nothing with the
replies. clustertap also discovers the agents, and writes every sample as JSON.
"""

import math
import resource
import ssl
import sys
import time
from contextlib import suppress

import anyio
import httpx

from benchmarks.harness import Measured, Result, fetch_status, run_clustertap, simulating
from sources.mesos.simulator import MesosSimulator
from tests.support.ports import free_port
from tests.support.waiting import wait_until

AGENTS, HANGING, INTERVAL = 2000, 100, 10


def run(options):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each agent: a listener and two connections
    rounds, port = 2 if options.quick else 6, free_port()
    simulator = MesosSimulator(
        1, masters=1, agents=AGENTS, spare_agents=0, hanging_agents=HANGING, job_seconds=math.inf
    )
    with simulating(simulator, options.directory, step=INTERVAL) as table:
        (master,) = table["urls"]
        config = f"""
            interval = "{INTERVAL}s"
            admin.listen = "127.0.0.1:{port}"
            sources.mesos = [{{ urls = ["{master}"], discover_agents = true }}]
            sinks.stdout = [{{ format = "json" }}]
        """
        with Measured([sys.executable, "-m", "benchmarks.agents", master], options.directory) as bare:
            time.sleep(2 * INTERVAL)
            bare_cpu = bare.cpu_per_interval(INTERVAL, rounds)
        with run_clustertap(options.directory, config) as ours:
            wait_until(lambda: _all_polled_twice(port), timeout=120, what="two polls of each agent", interval=2)
            before = _targets(port)
            ours_cpu = ours.cpu_per_interval(INTERVAL, rounds)
            after, peak = _targets(port), ours.peak_mib()

    answering = {name: target for name, target in after.items() if target["last_success_time"]}
    lost = sum(_lost_polls(before[name], target, rounds) for name, target in answering.items())
    yield Result("Agents that answer, and their master", len(answering), "", at_least=AGENTS - HANGING + 1)
    yield Result("Their polls that were missed or failed", lost, "", at_most=0)
    yield Result(
        "The longest of their last polls", max(target["poll_duration_seconds"] for target in answering.values()), "s"
    )
    yield Result("CPU per 10 s", ours_cpu, "s")
    yield Result("CPU per 10 s of bare httpx", bare_cpu, "s")
    yield Result("CPU against bare httpx", ours_cpu / bare_cpu, "times", at_most=1.5)
    yield Result("Peak memory", peak, "MiB")


def _targets(port):
    return {target["name"]: target for target in fetch_status(port)["targets"] if target["source"] == "mesos"}


def _all_polled_twice(port):
    with suppress(OSError):
        return sum(target["polls"] >= 2 for target in _targets(port).values()) > AGENTS
    return False


def _lost_polls(before, after, due):
    """One poll may be under way at either end of the measurement."""
    polls, missed, errors = (after[key] - before[key] for key in ("polls", "missed_polls", "errors"))
    return max(missed, due - 1 - polls) + errors


async def _poll_bare(master):
    context = ssl.create_default_context()
    async with httpx.AsyncClient(verify=context, trust_env=False, timeout=60) as client:
        listing = (await client.get(f"{master}/master/slaves")).json()
    addresses = [agent["pid"].partition("@")[2] for agent in listing["slaves"]]

    async def poll(address, due):
        """A client for each agent, as that is the cheapest way to use httpx."""
        limits = httpx.Limits(keepalive_expiry=None)
        async with httpx.AsyncClient(verify=context, trust_env=False, timeout=None, limits=limits) as client:
            while True:
                await anyio.sleep_until(due)
                with anyio.move_on_after(0.9 * INTERVAL):
                    await client.get(f"http://{address}/metrics/snapshot")
                due += INTERVAL

    async with anyio.create_task_group() as tasks:
        for index, address in enumerate(addresses):
            tasks.start_soon(poll, address, anyio.current_time() + INTERVAL * index / len(addresses))


if __name__ == "__main__":
    anyio.run(_poll_bare, sys.argv[1], backend_options={"use_uvloop": True})
