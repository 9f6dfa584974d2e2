"""One master or agent. Which of the two it is shows in its reply."""

import httpx
from msgspec import Struct

from pipeline import Context, Event, Moment, Part, Reading, SourceError
from sources.mesos import keys
from sources.mesos.catalog import LEADER_CHANGED, MASTER
from sources.mesos.config import MesosConfig
from sources.mesos.lifetime import Exchange, Lifetime, Restart, observe
from sources.mesos.rollup import Rollup, roll_up, separate
from sources.mesos.roster import OwnerFinder, Roster
from sources.snapshot import Snapshot, SnapshotTarget, amount, decode_snapshot

PROCESS, CLUSTER, GROUPS = "process", "cluster", "groups"


class Leadership(Struct, kw_only=True):
    """What is remembered of a master. A term ends when it restarts or is seen to stand by."""

    term: int = 0
    elected: bool | None = None  # its last word on the matter
    roster: Roster = Roster()
    rollup: Rollup | None = None

    def next_term(self) -> "Leadership":
        return Leadership(term=self.term + 1, elected=False, roster=self.roster.new_term())


class Memory(Struct, frozen=True):
    lifetime: Lifetime
    leadership: Leadership | None = None


class MesosTarget(SnapshotTarget[Memory]):
    memory_type = Memory

    def __init__(self, config: MesosConfig, context: Context, base_url: httpx.URL) -> None:
        # Given a time limit, a busy server leaves out its late gauges, where it would otherwise not answer at all.
        limit = max(1, round(context.timeout * 1000 / 2))
        super().__init__("mesos", config, base_url.join(f"metrics/snapshot?timeout={limit}ms"))
        self._config = config
        self._owners = OwnerFinder()

    async def poll(self, memory: Memory | None) -> Reading[Memory]:
        values, exchange = await self._read()
        scope = self._scope(values)
        lifetime, restart = observe(memory.lifetime if memory else None, values, scope, exchange)
        own = {key: values.pop(key) for key in MASTER.exact if key in values} if scope == "master" else values
        process = Part(name=PROCESS, values=own, moment=exchange.answered, epoch=str(lifetime.epoch))
        if restart is Restart.SINCE_LAST_POLL:
            process.born = _always
        if scope == "master":
            before = memory.leadership if memory and memory.leadership else Leadership()
            reading = await self._read_master(process, values, lifetime, restart, before)
        else:
            reading = Reading(parts=[process], memory=Memory(lifetime))
        if restart is Restart.MAYBE_EARLIER:
            for part in reading.parts:
                part.incomplete = part.values
        return reading

    def resolve(self, part: str, key: str) -> keys.Resolved | None:
        if part == CLUSTER:
            return keys.resolve_cluster_key(key)
        return keys.resolve_process_key(key) if part == PROCESS else keys.resolve_group_key(key)

    async def probe(self) -> str:
        values, _ = await self._read()
        roles: dict[object, str] = {1: "leading master", 0: "standby master"}
        role = "agent" if self._scope(values) == "slave" else roles.get(amount(values.get("master/elected")), "master")
        return f"{role}, {len(values)} values"

    async def _read(self) -> tuple[Snapshot, Exchange]:
        asked = Moment.now()
        body = await self.download()
        exchange = Exchange(asked, Moment.now())
        return await decode_snapshot(body, self.origin, self._config.max_series), exchange

    def _scope(self, values: Snapshot) -> str:
        for scope in ("master", "slave"):
            if f"{scope}/uptime_secs" in values:
                return scope
        for key in values:
            if key.startswith(("master/", "slave/")):
                return key.partition("/")[0]
        raise SourceError(f"{self.origin}: the reply has no key of a Mesos master or agent; check urls")

    async def _read_master(
        self, process: Part, values: Snapshot, lifetime: Lifetime, restart: Restart, before: Leadership
    ) -> Reading[Memory]:
        claim = amount(process.values.get("master/elected"))
        if restart is Restart.SINCE_LAST_POLL or (claim == 0 and not before.roster.from_zero):
            before = before.next_term()
        was_elected = before.elected and restart is Restart.NONE
        has_uptime = lifetime.blind_at is None
        # A leader steps down only by exiting, and only a leader has any figure above 0.
        leads = bool(claim) if claim is not None else (was_elected and has_uptime) or _shows_work(values)

        events = []
        if claim and before.elected is not None and not was_elected:
            entity = f"{self.labels['cluster']}/{self.labels['instance']}"
            events.append(Event(LEADER_CHANGED, entity, process.moment.wall, {}, {"leader": self.labels["instance"]}))

        after = Leadership(term=before.term, elected=before.elected if claim is None else bool(claim))
        cluster = Part(name=CLUSTER, values={}, moment=process.moment, epoch=str(before.term))
        groups = Part(name=GROUPS, values={}, moment=process.moment, epoch=str(before.term))
        if leads:
            present = await self._owners.find(values)
            after.roster = before.roster.after(present, whole_reply=has_uptime and claim is not None)
            cluster.values, cluster.born, cluster.gone = values, before.roster.is_born, after.roster.is_gone
            if (old_copy := values.pop("allocator/event_queue_dispatches", None)) is not None:
                values.setdefault("allocator/mesos/event_queue_dispatches", old_copy)
        else:
            after.roster = before.roster

        memory = Memory(lifetime, after)
        if self._config.frameworks_by == "id":
            return Reading(parts=[process, cluster], events=events, memory=memory, ended=[GROUPS])
        after.rollup = before.rollup
        if leads:
            others, frameworks = await separate(values)
            summary = await roll_up(before.rollup or Rollup(), frameworks, before.roster, after.roster)
            after.rollup = summary.rollup
            groups.values, groups.incomplete = summary.values, summary.incomplete
            groups.born, groups.gone = summary.is_born, summary.is_gone
            if self._config.frameworks_by == "name":
                cluster.values = others
        return Reading(parts=[process, cluster, groups], events=events, memory=memory)


def _always(_key: str) -> bool:
    return True


def _shows_work(values: Snapshot) -> bool:
    return any(amount(value) and key.startswith("master/") for key, value in values.items())
