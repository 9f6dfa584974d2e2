"""Tells an application's true growth from usage that merely comes back after a failover.

A new ResourceManager knows nothing of running containers. As each NodeManager registers, its containers come back
with their whole past, which was already billed. Containers that had ended never come back. So the total restarts near
0, rises in steps, and can stay below the old total for good. Billing each rise would bill the past twice, and billing
only above the old total would lose all growth until the application had passed it.

Invariants:
- Usage comes back only when a node registers. In an interval in which none did, the rise of the total is true growth.
- In an interval in which one did, and in the next, which may be the first to show it, no more is billed than the
  allocation that the polls at both ends saw.
- The new total less the old one is a lower bound for the whole time since the last poll of the old ResourceManager.
  It may be billed only while records are withheld (see `withholding`), as it fits no shorter interval.
"""

from typing import NamedTuple

from pipeline import Moment
from sources.yarn.rest.applications import CORES, MAX_SUM, MEMORY, Application, Usage, excess, plus
from sources.yarn.state import BillingState, NodeCount, OpenApplication, Recovery

_CACHE_SECONDS = 4  # YARN renews a total only after 3 s, so a total can lag the allocation and the count of nodes
_CACHE_MS = _CACHE_SECONDS * 1000
_RECOVERY_MS = 15 * 60_000  # by default a NodeManager shuts down when it cannot register for this long
_UNCOUNTED_RECOVERY_MS = 10_000  # the time that nodes are given to register when they cannot be counted
_BURST_FACTOR = 2  # with no other sign of a returning node, a rise must exceed the allocation this many times
_UNREAD = -1  # in `Recovery.reported`: the figure was unreadable, so its next rise may hold usage that came back


class ClusterView(NamedTuple):
    """What one poll knows of the ResourceManager's recovery."""

    epoch: int
    now: Moment
    nodes: NodeCount
    has_joined: bool | None  # a node that may hold old containers registered since the last poll; None if unknown
    is_withheld: bool  # no usage record has been sent since before the failover


def view_cluster(before: BillingState, epoch: int, count: int | None, now: Moment) -> ClusterView:
    """Compare this poll's count of nodes, which is None if it could not be read, with the one before the failover."""
    last, is_withheld = before.nodes, before.withheld is not None
    if before.epoch not in (0, epoch):
        still_missing = (last.missing or 0) if epoch - before.epoch < _RECOVERY_MS else 0
        missing = None if last.count is None else max(last.count + still_missing - (count or 0), 0)
        nodes = NodeCount(count if missing is None else count or 0, missing)
        return ClusterView(epoch, now, nodes, True, is_withheld)
    if count is None:
        return ClusterView(epoch, now, last, None if last.missing else False, is_withheld)
    joined = 0 if last.count is None or last.missing == 0 else max(count - last.count, 0)
    nodes = NodeCount(count, last.missing and max(last.missing - joined, 0))
    return ClusterView(epoch, now, nodes, joined > 0, is_withheld)


def is_recent(recovery: Recovery) -> bool:
    """Whether the report is from so soon after the failover that nodes may still register."""
    return recovery.clock - recovery.epoch < _RECOVERY_MS


def measure(
    report: Application, app: OpenApplication, totals: Usage, unreadable: set[str], cluster: ClusterView
) -> tuple[Usage, bool]:
    """Return the growth that is safe to bill, and whether it may be too low. It replaces `app.recovery`."""
    now = Recovery(cluster.epoch, report.clock or cluster.now.wall, totals, report.held())
    if app.recovery is None or app.recovery.epoch != cluster.epoch:
        growth, in_doubt = _first_growth(app, now, cluster)
    else:
        growth, in_doubt = _later_growth(app.recovery, now, cluster)

    if now.held[MEMORY] >= now.awaited_mb or not is_recent(now):
        now.awaited_mb = 0
    is_empty = totals.get(MEMORY) == 0 and app.totals.get(MEMORY, 0) > 0
    now.is_incomplete = is_recent(now) and bool(cluster.nodes.missing or now.awaited_mb or is_empty)
    in_doubt |= now.is_incomplete
    if in_doubt:
        now.reported = now.reported | dict.fromkeys(unreadable, _UNREAD)
    app.recovery = now
    return dict.fromkeys(totals, 0) | growth, in_doubt


def is_settled(recovery: Recovery) -> bool:
    """Whether the last report held all the usage that will ever come back."""
    return not recovery.is_incomplete and recovery.clock >= recovery.settles_at


def _first_growth(app: OpenApplication, now: Recovery, cluster: ClusterView) -> tuple[Usage, bool]:
    """Return the growth that a ResourceManager's first report proves, and if it may be too low. Fills in `now`."""
    old, growth = _old_totals(app, cluster), {}
    if old is not None:
        growth = excess(now.reported, old)
        now.floor = plus(old, growth)
    if cluster.nodes.missing is None:
        now.settles_at, now.awaited_mb = cluster.epoch + _UNCOUNTED_RECOVERY_MS + _CACHE_MS, app.allocated_mb
    if cluster.has_joined is not False and is_recent(now):
        now.settles_at = max(now.settles_at, now.clock + _CACHE_MS)
    # With the epoch unchanged, the failover came before the first poll, or was seen by a version that kept no Recovery.
    is_lower = old is None or any(total < old.get(name, 0) for name, total in now.reported.items())
    return growth, app.epoch != cluster.epoch or is_lower or app.incomplete == "failover"


def _old_totals(app: OpenApplication, cluster: ClusterView) -> Usage | None:
    """Return totals that hold all the past that can come back, or None if an earlier failover still hides some."""
    last = app.recovery
    if last is None:
        return app.totals
    if cluster.is_withheld and last.floor is not None:
        return last.floor
    if is_settled(last):
        return app.totals | {name: MAX_SUM if total == _UNREAD else total for name, total in last.reported.items()}
    return None


def _later_growth(last: Recovery, now: Recovery, cluster: ClusterView) -> tuple[Usage, bool]:
    """Return the growth between two reports of one ResourceManager, and whether it may be too low. Fills in `now`."""
    totals = now.reported
    now.clock, now.settles_at, now.awaited_mb = max(now.clock, last.clock), last.settles_at, last.awaited_mb
    now.reported = last.reported | {name: max(total, last.reported.get(name, 0)) for name, total in totals.items()}
    growth = excess({name: totals[name] for name in totals if last.reported.get(name) != _UNREAD}, last.reported)
    in_doubt = not is_settled(last) or len(growth) < len(totals)

    is_uncounted = cluster.nodes.missing is None
    is_surely_old_node = bool(cluster.has_joined) and not is_uncounted
    may_have_joined = is_surely_old_node or (cluster.has_joined is not False and is_recent(now))
    may_be_late = not is_uncounted and last.clock < last.settles_at  # the last total may lack a node that was counted
    has_returned = _shows_return(growth, last, now, may_be_any=is_uncounted and is_recent(now))
    if may_have_joined or may_be_late or has_returned:
        growth, in_doubt = _within_allocation(growth, last, now), True
    if may_have_joined or (has_returned and now.held[MEMORY] > last.held[MEMORY]):
        now.settles_at = max(now.settles_at, now.clock + _CACHE_MS)
    if cluster.is_withheld and last.floor is not None:
        growth = {name: max(growth.get(name, 0), known) for name, known in excess(totals, last.floor).items()}
        now.floor = plus(last.floor, growth)
    return growth, in_doubt


def _shows_return(rise: Usage, last: Recovery, now: Recovery, *, may_be_any: bool) -> bool:
    """Whether the application's own figures show that usage came back, though no node was seen to register.

    With `may_be_any`, nodes cannot be counted, so any rise that is far too large for the allocation counts.
    """
    was_empty = not last.reported.get(MEMORY) and not last.held[MEMORY]
    if (last.awaited_mb and now.held[MEMORY] > last.held[MEMORY]) or (was_empty and not is_settled(last)):
        return True
    seconds, age = (now.clock - last.clock) / 1000, (now.clock - now.epoch) / 1000
    for name, held in now.held.items():
        amount, gained = rise.get(name, 0), held - last.held[name]
        ceiling = max(held, last.held[name]) * (seconds + _CACHE_SECONDS)
        if amount > ceiling and (last.clock < last.settles_at or last.awaited_mb):
            return True
        # Each container that comes back is older than the ResourceManager, which tells it from a burst of new ones.
        are_old = gained > 0 and amount - last.held[name] * seconds >= gained * age
        if amount > _BURST_FACTOR * ceiling and (may_be_any or are_old):
            return True
    return False


def _within_allocation(rise: Usage, last: Recovery, now: Recovery) -> Usage:
    """Cut a rise to what was held throughout. Reports give no allocation for custom resources, so those get none."""
    limits = {name: min(last.held[name], now.held[name]) * (now.clock - last.clock) // 1000 for name in (MEMORY, CORES)}
    # A container that comes back brings more than it could have used since the last poll. 1 allows for rounding.
    if MEMORY in rise and all(rise.get(name, 0) <= limit + 1 for name, limit in limits.items()):
        return rise
    return {name: min(amount, limits.get(name, 0)) for name, amount in rise.items()}
