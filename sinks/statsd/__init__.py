"""StatsD over UDP, TCP and Unix sockets: a counter's delta as `|c`, and all else as `|g`."""

from pipeline import SinkPlugin
from sinks.statsd.config import StatsdConfig
from sinks.statsd.sink import StatsdSink

PLUGIN = SinkPlugin(config=StatsdConfig, build=StatsdSink)
