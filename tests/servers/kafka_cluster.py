"""A real Kafka of three nodes, replicated as in production, that serves while any one of them is down."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiokafka.errors import KafkaError

from tests.servers.base import START_SECONDS, Server
from tests.servers.kafka import Kafka
from tests.support.waiting import wait_until

_REPLICATED = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,  # so that every node coordinates some transactions
    "transaction.state.log.min.isr": 2,
    "min.insync.replicas": 2,
}


class KafkaCluster(Server):
    def __init__(self, directory):
        self.nodes = [Kafka(Path(directory) / str(number)) for number in range(3)]
        self.address = [node.address for node in self.nodes]
        voters = ",".join(f"{number}@{node.controller_address}" for number, node in enumerate(self.nodes))
        for number, node in enumerate(self.nodes):
            node.configure({"node.id": number, "controller.quorum.voters": voters, **_REPLICATED})

    def start(self):
        """Starts the nodes that do not run, and waits until every replica has caught up."""
        down = [node for node in self.nodes if not (node.process and node.process.running)]
        with ThreadPoolExecutor() as pool:  # none of them serves without a quorum
            list(pool.map(Kafka.start, down))
        wait_until(self._is_whole, START_SECONDS, "every replica to be in sync", interval=0.5)

    def close(self):
        for node in self.nodes:
            node.close()

    def read_json(self, topic):
        return self.nodes[0].read_json(topic)

    def _is_whole(self):
        async def survey(admin):
            return (await admin.describe_cluster())["brokers"], await admin.describe_topics()

        try:
            brokers, topics = self.nodes[0].admin(survey)
        except (KafkaError, TimeoutError):
            return False
        return len(brokers) == 3 and all(len(p["isr"]) == 3 for topic in topics for p in topic["partitions"])
