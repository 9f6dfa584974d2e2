"""Describes and creates topics, and compares them with the config. Each request names the topics that it is about."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import anyio
from aiokafka import errors
from msgspec import Struct
from msgspec.structs import replace

from pipeline import Duration, ErrorLog, Log, SinkError, printable
from sinks.kafka.client.aiokafka_compat import (
    Client,
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DescribeConfigsRequest,
    MetadataRequest,
)
from sinks.kafka.client.failures import broker_error, explain
from sinks.kafka.config import DEFAULT_PARTITIONS, KafkaConfig

RECHECK_SECONDS = 3600  # a topic's settings can change with no sign in its metadata

_APPEAR_SECONDS = 5.0  # for a new topic or partition to reach every broker's metadata
_TOPIC_RESOURCE = 2
_SETTINGS = ["cleanup.policy", "retention.ms", "retention.bytes"]
_REFUSED_SETTINGS = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)


class TopicSpec(Struct, frozen=True):
    """A topic to create. `settings` are alternatives, best first: the next is tried if the cluster refuses one."""

    name: str
    partitions: int
    settings: tuple[Mapping[str, str], ...] = ({},)


class TopicInfo(Struct, frozen=True):
    """A topic as the cluster has it."""

    name: str
    partitions: int
    replication: int
    settings: Mapping[str, str] = {}  # empty if they were not asked for, or this user may not read them

    @property
    def retention(self) -> float | None:
        """Seconds, infinite for a topic that deletes nothing by age, or None if it is not known."""
        if (milliseconds := self.settings.get("retention.ms")) is None:
            return None
        return Duration("inf" if int(milliseconds) < 0 else int(milliseconds) / 1000)

    @property
    def cleanup(self) -> set[str]:
        """The words of `cleanup.policy`, or none if it is not known."""
        return set(self.settings.get("cleanup.policy", "").replace(",", " ").split())


class Survey(Struct, frozen=True):
    """The cluster's answer about some topics. Those that are missing, or hidden from this user, are left out."""

    brokers: int
    controller: int
    topics: dict[str, TopicInfo]

    @property
    def partitions(self) -> dict[str, int]:
        return {name: topic.partitions for name, topic in self.topics.items()}


def missing_topic(name: str, detail: str = "") -> SinkError:
    return SinkError(f"the topic {name} does not exist or is hidden from this user{detail}", code="topic_missing")


async def survey(client: Client, names: Iterable[str]) -> Survey:
    response = await client.ask(MetadataRequest(list(names)))
    topics = {
        name: TopicInfo(name, len(partitions), min(len(replicas) for _, _, _, replicas, *_ in partitions))
        for _, name, _, partitions in response.topics
        if partitions
    }
    return Survey(len(response.brokers), response.controller_id, topics)


async def with_settings(client: Client, topics: Collection[TopicInfo]) -> list[TopicInfo]:
    """Return the topics with their retention and cleanup settings, where the cluster gives them."""
    found: dict[str, dict[str, str]] = {}
    if topics:
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic.name, _SETTINGS) for topic in topics])
        try:
            resources = (await client.ask(request)).resources
        except errors.IncompatibleBrokerVersion:  # a service that speaks only a part of the protocol
            resources = []
        found = {name: {key: value for key, value, *_ in entries if value} for *_, name, entries in resources}
    return [replace(topic, settings=found.get(topic.name, {})) for topic in topics]


class TopicAdmin:
    """Creates and extends topics, as far as a sink's config allows."""

    def __init__(self, client: Client, config: KafkaConfig, log: Log) -> None:
        self._client = client
        self._config = config
        self._log = log

    async def ensure(self, specs: Collection[TopicSpec]) -> list[TopicInfo]:
        """Create the topics that are missing, and return all of them with their settings."""
        found = await survey(self._client, (spec.name for spec in specs))
        if missing := [spec for spec in specs if spec.name not in found.topics]:
            for spec in missing:
                await self.create(spec, found)
            found = await self._await_partitions({spec.name: 1 for spec in specs})
        return await with_settings(self._client, found.topics.values())

    async def create(self, spec: TopicSpec, cluster: Survey, *, dry_run: bool = False) -> None:
        """Create a topic with the first of its settings that the cluster allows. One that exists is left alone."""
        if not self._config.create_topics:
            raise missing_topic(spec.name, ", and create_topics is false")
        replication = self._config.replication or min(cluster.brokers, 3)
        for settings in spec.settings:
            topic = spec.name, spec.partitions, replication, (), list(settings.items())
            request = CreateTopicsRequest([topic], round(self._client.timeout * 1000), validate_only=dry_run)
            ((_, number, *text),) = (await self._client.ask(request, cluster.controller)).topic_errors
            if number not in _REFUSED_SETTINGS:
                break
        if number == errors.TopicAuthorizationFailedError.errno:
            raise missing_topic(spec.name, ", and the ACLs do not allow creating it")
        if number not in (0, errors.TopicAlreadyExistsError.errno):
            raise _refusal(f"cannot create the topic {spec.name}", number, text)
        if number == 0 and not dry_run:
            chosen = {"partitions": spec.partitions, "replication": replication, **settings}
            layout = ", ".join(f"{key}={value}" for key, value in chosen.items())
            message = f"created the Kafka topic {spec.name} with {layout}"
            self._log.info("topic_created", message, topic=spec.name)

    async def extend(self, name: str, partitions: int) -> None:
        """Add partitions to a topic until it has that many."""
        failure = f"cannot extend the topic {name} to {partitions} partitions"
        if not self._config.create_topics:
            raise SinkError(f"{failure}, as create_topics is false; add them yourself", code="partitions_missing")
        request = CreatePartitionsRequest([(name, (partitions, None))], round(self._client.timeout * 1000), False)
        ((_, number, *text),) = (
            await self._client.ask(request, (await survey(self._client, ())).controller)
        ).topic_errors
        if number not in (0, errors.InvalidPartitionsError.errno):  # the latter: another member was first
            raise _refusal(f"{failure}, so add them yourself", number, text)
        await self._await_partitions({name: partitions})

    async def _await_partitions(self, wanted: Mapping[str, int]) -> Survey:
        deadline = anyio.current_time() + _APPEAR_SECONDS
        while True:
            found = await survey(self._client, wanted)
            if not (lacking := [name for name in wanted if found.partitions.get(name, 0) < wanted[name]]):
                return found
            if anyio.current_time() > deadline:
                message = f"the topic {lacking[0]} exists, but the ACLs do not allow this user to see it"
                raise SinkError(message, code="topic_denied")
            await anyio.sleep(0.05)


def _refusal(failure: str, number: int, text: list[str | None]) -> SinkError:
    cause = explain(broker_error(number))
    return SinkError(f"{failure}: {cause}" + "".join(f": {printable(part)}" for part in text if part), code=cause.code)


def data_topics(config: KafkaConfig) -> list[TopicSpec]:
    """Return the topics for a sink's samples and events."""
    settings = {"retention.ms": str(round(config.retention * 1000))} if config.retention else {}
    return [TopicSpec(name, config.partitions, (settings,)) for name in config.topics]


def differences(topic: TopicInfo, config: KafkaConfig) -> Iterator[str]:
    """Describe each way in which a data topic is not what the sink's config asks for, in words that follow its name."""
    # With no `partitions` key any number will do, but for the single one of a topic that a broker made by itself.
    if topic.partitions != config.partitions and (config.partitions is not DEFAULT_PARTITIONS or topic.partitions == 1):
        yield f"has partitions={topic.partitions}, but the config has {config.partitions}"
    if config.replication not in (None, topic.replication):
        yield f"has replication={topic.replication}, but the config has {config.replication}"
    if config.retention and topic.retention is not None and abs(topic.retention - config.retention) >= 1:
        kept = "for ever" if topic.retention == float("inf") else f"for {topic.retention}"
        yield f"keeps records {kept}, but the config has retention = {config.retention}"
    if "compact" in topic.cleanup:
        yield "is compacted, which deletes all but the last record of each key; set cleanup.policy=delete"


class DataTopics:
    """Keeps a sink's topics in existence, and warns when one has changed or differs from the config."""

    def __init__(self, config: KafkaConfig, errors: ErrorLog) -> None:
        self._config = config
        self._errors = errors
        self.partitions: dict[str, int] = {}  # as last seen

    async def ensure(self, client: Client) -> None:
        if self.partitions:
            self._warn_of_changes(await survey(client, self.partitions))
        topics = await TopicAdmin(client, self._config, self._errors).ensure(data_topics(self._config))
        self.partitions = {topic.name: topic.partitions for topic in topics}
        for topic in topics:
            if found := "; ".join(f"it {words}" for words in differences(topic, self._config)):
                message = f"{found}; writing to it as it is"
                self._errors.report("topic_differs", message, subject=f"topic {topic.name}")
            else:
                self._errors.clear(f"topic {topic.name}")

    def _warn_of_changes(self, found: Survey) -> None:
        for name, before in list(self.partitions.items()):
            if (now := found.partitions.get(name)) is None:
                del self.partitions[name]
                message = f"the topic {name} has disappeared; if it was deleted, the records in it are lost"
                self._errors.warning("topic_deleted", message, topic=name)
            elif now != before:
                self.partitions[name] = now
                loss = "it was deleted and made again, so its records are lost" if now < before else "series move"
                message = f"the topic {name} went from {before} partitions to {now}; {loss}"
                self._errors.warning("partitions_changed", message, topic=name)
