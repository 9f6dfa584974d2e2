"""The Kafka sink, and the poller group that runs on its brokers."""

from pipeline.broker import BrokerPlugin
from sinks.kafka.config import KafkaConfig
from sinks.kafka.group import KafkaGroup
from sinks.kafka.reading import read
from sinks.kafka.sink import KafkaSink

PLUGIN = BrokerPlugin(config=KafkaConfig, build=KafkaSink, group=KafkaGroup, read=read)
