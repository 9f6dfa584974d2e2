"""A poller group on Kafka's own group protocol: whoever is assigned a partition of the control topic polls the
targets that hash to it. No record is ever written to that topic.
"""

from collections.abc import Awaitable, Callable, Collection, Container, Mapping
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from pipeline import ConfigError, SinkError
from pipeline.broker import GroupConfig
from pipeline.durable import Commit, Group
from pipeline.encoded import key_hash
from pipeline.errors import CommitError
from pipeline.log import Troubles, describe_bug, log
from pipeline.status import GroupStatus
from sinks.kafka import stored
from sinks.kafka.clients import FAILURES, close, own_cancellations
from sinks.kafka.cluster import Cluster, Topic, data_topics, explain
from sinks.kafka.config import KafkaConfig
from sinks.kafka.membership import NOT_OURS, Membership
from sinks.kafka.sending import RefusedError, Shipment
from sinks.kafka.share import Common, Share

_RETRY_SECONDS = 2.0

# A new owner reads all that is not yet compacted, and only closed segments are compacted. So keep them small.
_STATE_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(16 * 2**20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.1",
}


class KafkaGroup(Group):
    def __init__(self, config: GroupConfig, sinks: Mapping[str, KafkaConfig], hostname: str) -> None:
        first, *others = sinks.values()
        if any(other.access != first.access for other in others):
            raise ConfigError("", "its Kafka sinks share transactions, so they need the same brokers and credentials")
        self.status = GroupStatus(name=config.name, member=hostname)
        self._config = config
        cluster, prefix = Cluster(first), f"clustertap.{config.name}"
        self._control_topic = f"{prefix}.control"
        self._membership = Membership(cluster, prefix, self._control_topic, config.session_timeout)
        self._common = Common(cluster, sinks, prefix, f"{prefix}.state", self._membership.confirm)
        self._troubles = Troubles(f"group {config.name}")
        self._partitions = 0
        self._shares: dict[int, Share] = {}

    def owns(self, target: str) -> bool:
        return bool(self._shares) and self._partition_of(target) in self._shares

    def _partition_of(self, target: str) -> int:
        return key_hash(target.encode()) % self._partitions

    def _share_of(self, target: str) -> Share:
        if not self.owns(target):
            raise CommitError(NOT_OURS)
        return self._shares[self._partition_of(target)]

    async def load(self, target: str) -> bytes | None:
        return await self._share_of(target).load(target)

    async def commit(self, commit: Commit) -> None:
        await self._share_of(commit.target).commit(commit)

    async def forget(self, keep: Container[str], idle_seconds: float) -> None:
        for share in list(self._shares.values()):
            with suppress(CommitError):
                await share.forget(keep, idle_seconds)

    async def adopt(self, target: str, state: bytes) -> None:
        shipment = Shipment(self._common.limits)
        shipment.add(
            self._common.state_topic, self._partition_of(target), stored.messages(stored.ADOPTED, target, state)
        )
        producer = await self._common.cluster.producer()
        try:
            with own_cancellations():
                await shipment.send(producer)
        finally:
            await close(producer)

    def hurry(self) -> None:
        for share in self._shares.values():
            share.hurry()

    async def run(self, on_change: Callable[[], None], before_joining: Callable[[], Awaitable[None]]) -> None:
        async with anyio.create_task_group() as tasks:

            def assigned(partitions: Collection[int]) -> None:
                self._assign(partitions, tasks)
                on_change()

            while True:
                try:
                    topics = await self._ensure_topics()
                    await before_joining()
                    await self._membership.hold(assigned, topics)
                except (SinkError, CommitError, RefusedError, *FAILURES) as error:
                    self._cut_off(explain(error))
                except Exception as error:  # local targets and other sinks go on
                    self._cut_off(describe_bug(error), error)
                await anyio.sleep(_RETRY_SECONDS)

    def _cut_off(self, reason: str, bug: Exception | None = None) -> None:
        self.status.joined, self.status.error = False, reason
        self._troubles.report("", reason, bug)

    def _in_touch(self) -> None:
        self.status.joined, self.status.error = True, None
        self._troubles.clear("")

    async def _ensure_topics(self) -> set[str]:
        cluster, state_topic = self._common.cluster, self._common.state_topic
        names = {self._control_topic, state_topic}
        for sink in self._common.sinks.values():
            names.update(await Cluster(sink).ensure(data_topics(sink)))
        control = (await cluster.ensure([Topic(self._control_topic, self._config.partitions)]))[self._control_topic]
        state = (await cluster.ensure([Topic(state_topic, control, _STATE_SETTINGS)]))[state_topic]
        if state != control:
            raise SinkError(
                f"{self._control_topic} has {control} partitions and {state_topic} has {state}; "
                "they must be equal and never change, so start a group of another name"
            )
        self._partitions = control
        return names

    def _assign(self, partitions: Collection[int], tasks: TaskGroup) -> None:
        for partition in self._shares.keys() - partitions:
            self._shares.pop(partition).hurry()
        for partition in partitions:
            if partition not in self._shares and partition < self._partitions:
                self._shares[partition] = Share(partition, self._common)
                tasks.start_soon(self._shares[partition].run)
        if sorted(self._shares) != self.status.partitions or not self.status.joined:
            log.info(
                "group %s: this member owns %d of %d partitions", self.status.name, len(self._shares), self._partitions
            )
        self.status.partitions = sorted(self._shares)
        self._in_touch()
