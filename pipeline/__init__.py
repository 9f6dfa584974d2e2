"""The core of clustertap. The names exported here are the public interface for writing a source or a sink."""

from pipeline.catalog import (
    Attribute,
    Dips,
    EventType,
    Kind,
    Metric,
    Rebuilds,
    Saturates,
    Window,
    Wraps,
    uncatalogued,
)
from pipeline.clock import Moment
from pipeline.errors import ConfigError, SinkError, SourceError
from pipeline.records import Batch, Event, Point, Series, SeriesCache
from pipeline.settings import Duration, Secret, Settings, Size
from pipeline.sink import Sink, SinkConfig, SinkPlugin
from pipeline.source import Context, Part, Reading, Source, SourceConfig, SourcePlugin, Target

__all__ = [
    "Attribute",
    "Batch",
    "ConfigError",
    "Context",
    "Dips",
    "Duration",
    "Event",
    "EventType",
    "Kind",
    "Metric",
    "Moment",
    "Part",
    "Point",
    "Reading",
    "Rebuilds",
    "Saturates",
    "Secret",
    "Series",
    "SeriesCache",
    "Settings",
    "Sink",
    "SinkConfig",
    "SinkError",
    "SinkPlugin",
    "Size",
    "Source",
    "SourceConfig",
    "SourceError",
    "SourcePlugin",
    "Target",
    "Window",
    "Wraps",
    "uncatalogued",
]
