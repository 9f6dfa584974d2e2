"""A poller group on Kafka's own group protocol: whoever is assigned a partition of the control topic polls the
targets that hash to it. No record is ever written to that topic.
"""

from collections.abc import Awaitable, Callable, Collection, Container, Mapping
from contextlib import suppress

import anyio
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from anyio.abc import TaskGroup

from pipeline import ConfigError, SinkError
from pipeline.broker import GroupConfig
from pipeline.durable import Commit, Group
from pipeline.encoded import key_hash
from pipeline.errors import CommitError
from pipeline.log import Troubles, describe_bug, log
from pipeline.status import GroupStatus
from sinks.kafka import stored
from sinks.kafka.clients import close, own_cancellations
from sinks.kafka.cluster import FAILURES, REQUEST_SECONDS, Cluster, Topic, data_topics, explain, missing_topic
from sinks.kafka.config import KafkaConfig
from sinks.kafka.sending import RefusedError, Shipment
from sinks.kafka.share import NOT_OURS, Common, Share

_RETRY_SECONDS = 2.0
_HEARTBEAT_SECONDS = 1.0  # a member learns of a rebalance from its heartbeat, so this sets the pace of a handover

# A new owner reads all that is not yet compacted, and only closed segments are compacted. So keep them small.
_STATE_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(16 * 2**20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.1",
}


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]  # aiokafka ships no types
    def __init__(self, assigned: Callable[[Collection[int]], None]) -> None:
        self._assigned = assigned

    def on_partitions_revoked(self, revoked: object) -> None:
        """Polls go on through a rebalance. Most partitions come straight back, and fencing covers the others."""

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._assigned({place.partition for place in assigned})


class KafkaGroup(Group):
    def __init__(self, config: GroupConfig, sinks: Mapping[str, KafkaConfig], hostname: str) -> None:
        first, *others = sinks.values()
        if any(other.access != first.access for other in others):
            raise ConfigError("", "its Kafka sinks share transactions, so they need the same brokers and credentials")
        self.status = GroupStatus(name=config.name, member=hostname)
        self._config = config
        self._id = f"clustertap.{config.name}"
        self._control_topic = f"{self._id}.control"
        self._common = Common(Cluster(first), sinks, self._id, f"{self._id}.state", self._confirm)
        self._troubles = Troubles(f"group {config.name}")
        self._partitions = 0
        self._shares: dict[int, Share] = {}
        self._consumer: AIOKafkaConsumer | None = None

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
                    await self._ensure_topics()
                    await before_joining()
                    await self._stay_joined(assigned)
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

    async def _ensure_topics(self) -> None:
        cluster, state_topic = self._common.cluster, self._common.state_topic
        for sink in self._common.sinks.values():
            await Cluster(sink).ensure(data_topics(sink))
        control = (await cluster.ensure([Topic(self._control_topic, self._config.partitions)]))[self._control_topic]
        state = (await cluster.ensure([Topic(state_topic, control, _STATE_SETTINGS)]))[state_topic]
        if state != control:
            raise SinkError(
                f"{self._control_topic} has {control} partitions and {state_topic} has {state}; "
                "they must be equal and never change, so start a group of another name"
            )
        self._partitions = control

    async def _stay_joined(self, assigned: Callable[[Collection[int]], None]) -> None:
        session_ms = round(self._config.session_timeout * 1000)
        async with self._common.cluster.consumer(
            group_id=self._id,
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=min(session_ms, round(REQUEST_SECONDS * 800)),  # a join must end before its request
            heartbeat_interval_ms=min(round(_HEARTBEAT_SECONDS * 1000), session_ms // 4),
            metadata_max_age_ms=10_000,  # an assignment made before the new topic was seen stands until this passes
            fetch_max_wait_ms=250,  # a rebalance's requests queue behind a fetch on the same connection
        ) as consumer:
            self._consumer = consumer
            try:
                consumer.subscribe([self._control_topic], listener=_Listener(assigned))
                await self._watch(consumer)
            finally:
                self._consumer = None

    async def _watch(self, consumer: AIOKafkaConsumer) -> None:
        """A member that is cut off gets no callback, so ask. Errors of the group protocol come out of `getmany`."""
        needed = {topic.name for sink in self._common.sinks.values() for topic in data_topics(sink)}
        needed |= {self._control_topic, self._common.state_topic}
        while True:
            with anyio.fail_after(2 * REQUEST_SECONDS + self._config.session_timeout):
                await consumer.getmany(timeout_ms=round(REQUEST_SECONDS * 500))
            with anyio.fail_after(REQUEST_SECONDS):
                existing = await consumer.topics()
            if missing := needed - existing:
                raise SinkError(missing_topic(min(missing)))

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

    async def _confirm(self, partition: int) -> None:
        """Commit an offset. The broker takes that only from a member of the group's current generation."""
        if self._consumer is None or partition not in self._shares:
            raise SinkError(self.status.error or "this member is not in the group")
        with anyio.fail_after(REQUEST_SECONDS):
            await self._consumer.commit({TopicPartition(self._control_topic, partition): 0})
