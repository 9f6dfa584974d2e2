"""`tail` and `audit`: the records, read back from Kafka or from files."""

import codecs
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import aclosing, nullcontext
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from pipeline import config, plugins
from pipeline.audit import Audit, Report, SeriesReport, decode_record
from pipeline.cli.arguments import UsageError
from pipeline.cli.setup import patterns, run_loop, until_signal
from pipeline.config import SinkEntry
from pipeline.convert import suggestion, to_settings
from pipeline.display import record_line
from pipeline.errors import FatalError
from pipeline.filters import Filter
from pipeline.sink import BrokerPlugin, ReadOptions
from pipeline.text import describe, printable, valid_text

_SPANS_SHOWN = 3


def tail(arguments: Namespace) -> int:
    wanted = Filter(**patterns(arguments))

    def show(value: bytes) -> None:
        try:
            record = decode_record(value)
            if wanted.passes(record.name, record.labels.items()):
                print(value.decode() if arguments.json else record_line(msgspec.json.decode(value)))
        except (ValueError, msgspec.DecodeError, RecursionError):
            print(f"not a record: {printable(valid_text(value[:200]))}", file=sys.stderr)

    options = ReadOptions(from_start=arguments.from_start or arguments.no_follow, follow=not arguments.no_follow)
    sink = _chosen_sink(arguments)
    run_loop(lambda: until_signal(lambda: _read_topics(sink, options, show)))
    return 0


def audit(arguments: Namespace) -> int:
    check = Audit(Filter(**patterns(arguments)))
    try:
        if arguments.config or arguments.kafka:
            if arguments.files:
                raise UsageError("give either files or Kafka, not both")
            sink = _chosen_sink(arguments)
            run_loop(lambda: _read_topics(sink, ReadOptions(from_start=True, follow=False), check.add))
        elif arguments.files or not sys.stdin.isatty():
            for name in arguments.files or ["-"]:
                _read_file(name, check)
        else:
            raise UsageError("there is nothing to audit; give files, --kafka HOST:PORT or -c FILE")
    except KeyboardInterrupt:
        raise FatalError("interrupted, so there is no verdict") from None
    report = check.report()
    if not (report.counters or report.other_samples or report.events):
        raise FatalError("found no records to audit")
    shown = [series for series in report.counters if series.holes or series.overlaps or not arguments.problems]
    if arguments.json:
        print(msgspec.json.encode(asdict(report) | {"counters": shown, "sound": report.sound}).decode())
    else:
        print(*_table(shown), _summary(report), sep="\n")
    return 0 if report.sound else 1


def _chosen_sink(arguments: Namespace) -> SinkEntry:
    topics = {key: value for key in ("topic", "events_topic") if (value := getattr(arguments, key))}
    if bool(arguments.config) == bool(arguments.kafka):
        raise UsageError("give either --kafka HOST:PORT or -c FILE")
    if arguments.kafka:
        plugin = plugins.load("sinks", "kafka")
        return SinkEntry("kafka", plugin, to_settings(plugin.config, {"brokers": arguments.kafka, **topics}, Path()))
    sinks = {sink.name: sink for sink in config.read(arguments.config).sinks if isinstance(sink.plugin, BrokerPlugin)}
    if not sinks:
        raise UsageError(f"{arguments.config} has no Kafka sink")
    name = arguments.sink or (next(iter(sinks)) if len(sinks) == 1 else "")
    if name not in sinks:
        raise UsageError(f"--sink: {suggestion(name, sinks)}")
    return msgspec.structs.replace(sinks[name], config=msgspec.structs.replace(sinks[name].config, **topics))


async def _read_topics(sink: SinkEntry, options: ReadOptions, take: Callable[[bytes], object]) -> None:
    assert isinstance(sink.plugin, BrokerPlugin)
    async with aclosing(sink.plugin.read(sink.config, options)) as batches:
        async for values in batches:
            for value in values:
                take(value)
            sys.stdout.flush()


def _read_file(name: str, check: Audit) -> None:
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            for number, line in enumerate(file, start=1):
                if line.strip() and not check.add(line.removeprefix(codecs.BOM_UTF8)) and check.unreadable <= 3:
                    print(f"{name}: line {number} is not a record in JSON", file=sys.stderr)
    except OSError as error:
        raise FatalError(f"cannot read {name}: {describe(error)}") from None


def _table(counters: list[SeriesReport]) -> Iterator[str]:
    if counters:
        yield f"{'RECORDS':>8} {'HOLES':>5} {'OVERLAPS':>8} {'DUPLICATES':>10} {'SUM OF DELTAS':>20}  SERIES"
    for series in counters:
        counts = f"{series.records:>8} {len(series.holes):>5} {len(series.overlaps):>8} {series.duplicates:>10}"
        flags = "".join(f" [{flag} x{count}]" for flag, count in sorted(series.flags.items()))
        yield printable(f"{counts} {round(series.delta, 6):>20}  {series.series}{flags}")
        for what, spans in (("hole", series.holes), ("overlap", series.overlaps)):
            for start, end in spans[:_SPANS_SHOWN]:
                yield f"{'':>57}{what} from {_utc(start)} to {_utc(end)}"


def _utc(milliseconds: int) -> str:
    try:
        return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
    except (ValueError, OverflowError, OSError):
        return str(milliseconds)


def _summary(report: Report) -> str:
    counters = report.counters
    counts = {
        "counters": len(counters),
        "holes": sum(len(series.holes) for series in counters),
        "overlaps": sum(len(series.overlaps) for series in counters),
        "duplicates": sum(series.duplicates for series in counters),
        "flagged": sum(bool(series.flags) for series in counters),
        "events": report.events,
        "duplicate events": report.duplicate_events,
        "unreadable": report.unreadable,
    }
    return f"{'OK' if report.sound else 'FAILED'}: " + ", ".join(f"{what} {count}" for what, count in counts.items())
