"""Holds usage records back while nodes register with a new ResourceManager, so that one record spans the failover.

What a job used during the outage is known only once its nodes are back. A record sent before then would close that
interval, and the usage would fit in no later record without making that one too high.
"""

from pipeline import Moment, Part
from sources.yarn.apps.failover import ClusterView, is_settled
from sources.yarn.state import BillingState, UnsentCounters, Withheld
from sources.yarn.tables import always

_MAX_SECONDS = 120  # a node may never come back


def should_withhold(before: BillingState, after: BillingState, cluster: ClusterView) -> bool:
    """Whether this poll's usage waits for a later poll. Once a record was sent, none waits until the next failover."""
    if before.withheld is None and before.epoch in (0, cluster.epoch):
        return False
    if cluster.now.seconds_since(_waiting_since(before.withheld, cluster.now)) >= _MAX_SECONDS:
        return False
    return any(
        not is_settled(recovery)
        for app in after.open.values()
        if (recovery := app.recovery) and recovery.clock - cluster.epoch < _MAX_SECONDS * 1000
    )


def send_or_withhold(
    counters: dict[str, UnsentCounters], before: Withheld | None, cluster: ClusterView, *, withhold: bool
) -> tuple[list[Part], Withheld | None]:
    """Add this poll's counters, by part, to those withheld. Return the parts to send now and what is still withheld."""
    for name, earlier in before.parts.items() if before else ():
        now = counters[name]
        merged = UnsentCounters(
            earlier.values | now.values, earlier.born | now.born, earlier.incomplete | now.incomplete
        )
        counters = counters | {name: merged}
    if withhold:
        return [], Withheld(_waiting_since(before, cluster.now), counters)
    parts = [
        Part(name=name, values=part.values, born=part.born.__contains__, gone=always, incomplete=part.incomplete)
        for name, part in counters.items()
    ]
    return parts, None


def _waiting_since(withheld: Withheld | None, now: Moment) -> Moment:
    """Return when the wait began on this host's clock. After a handover, only the ResourceManager's clock spans it."""
    return withheld.since if withheld and now.shares_clock(withheld.since) else now
