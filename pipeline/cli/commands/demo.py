"""`demo`: runs the simulators through the real pipeline, with their faults staged on a script."""

import math
import os
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from pipeline.cli.flags import flag_tables, parse_flag, patterns
from pipeline.cli.loop import run_loop
from pipeline.cli.serving import serve
from pipeline.cli.simulation import log_fault, simulated
from pipeline.cli.views.highlights import Highlights
from pipeline.config import plugins
from pipeline.config.loader import Config, LogConfig, SinkEntry
from pipeline.settings import Duration


def demo(arguments: Namespace) -> int:
    seconds = parse_flag(Duration.parse, "--duration", arguments.duration) if arguments.duration else math.inf
    filters = patterns(arguments)
    document = flag_tables(arguments)
    prints = not document or plugins.default_sink() in document["sinks"]
    view = Highlights() if prints and os.isatty(1) and not (arguments.all or arguments.include) else None

    def adjusted(entry: SinkEntry) -> SinkEntry:
        if view and entry.type == plugins.default_sink():
            entry = replace(entry, plugin=replace(entry.plugin, build=lambda _: view))
        return replace(entry, config=replace(entry.config, **filters))

    @asynccontextmanager
    async def setting() -> AsyncIterator[Config]:
        async with simulated(arguments.seed, document, view.announce if view else log_fault) as config:
            yield replace(config, sinks=tuple(map(adjusted, config.sinks)))

    # The selection announces each fault, so the log would only repeat it. A real sink's warnings are still needed.
    run_loop(lambda: serve(setting(), seconds=seconds), LogConfig(level="error") if view and not document else None)
    return 0
