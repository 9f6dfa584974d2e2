"""The commands and their flags."""

import argparse
from pathlib import Path

from pipeline import plugins
from pipeline.version import VERSION


class UsageError(Exception):
    """The flags do not make sense together."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="clustertap",
        description="Polls RDMA, YARN, Mesos and Scoot, and sends samples with deltas and rates that add up.",
        epilog="Start with: clustertap demo. Exit codes: 0 done, 1 failed, 2 wrong usage, 78 wrong config.",
    )
    parser.add_argument("--version", action="version", version=f"clustertap {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        added = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        added.set_defaults(module=module)
        return added

    demo = command("demo", "demo", "run simulated systems through the real pipeline; needs nothing else")
    _add_seed(demo)
    demo.add_argument("--duration", metavar="TIME", help="stop after this long (default: at Ctrl-C)")
    demo.add_argument("--all", action="store_true", help="on a terminal, print every record, not a selection")
    _add_filters(demo)
    _add_table_flags(demo, "sinks")

    _add_config(command("run", "run", "run the service; SIGHUP reloads the file, and SIGTERM flushes and exits"))
    _add_config(
        command("once", "once", "poll twice, print the records and exit; sends and stores nothing"), filters=True
    )

    check = command("check", "check", "check a config, and optionally that its targets and sinks answer")
    check.add_argument("--probe", action="store_true", help="try each target and sink, and print what is there")
    _add_config(check)

    top = command("top", "run", "show a live table of the busiest series; sends and stores nothing")
    top.add_argument("--demo", action="store_true", help="watch the simulated systems")
    _add_seed(top)
    _add_config(top, filters=True)

    tail = command("tail", "readback", "print the records in the Kafka topics as they arrive")
    tail.add_argument("--from-start", action="store_true", help="begin with the oldest record, not the next one")
    tail.add_argument("--no-follow", action="store_true", help="print what is there now, and exit")
    tail.add_argument("--json", action="store_true", help="print the records as they are")
    _add_topics(tail)

    audit = command("audit", "readback", "check that every counter's intervals tile; exits 1 on a hole or an overlap")
    audit.add_argument("files", nargs="*", metavar="FILE", help="JSON lines to read, or - for standard input")
    audit.add_argument("--json", action="store_true", help="print the report as JSON")
    audit.add_argument("--problems", action="store_true", help="list only the series with a hole or an overlap")
    _add_topics(audit)

    metrics = command("metrics", "reference", "list the metrics and events, with their kinds, units and raw names")
    metrics.add_argument("words", nargs="*", metavar="WORD", help="list only what has this in its name or raw name")
    metrics.add_argument("--format", choices=("text", "json", "markdown"), default="text")
    command("schema", "reference", "print the JSON Schema of the records")
    command("example", "reference", "print a config file with every key explained")

    simulate = command("simulate", "demo", "serve the simulated systems for another clustertap to poll")
    simulate.add_argument("--listen", default="127.0.0.1:18000", metavar="HOST:PORT", help="the first of their ports")
    simulate.add_argument("--directory", type=Path, required=True, metavar="DIR", help="where to put the sysfs tree")
    _add_seed(simulate)
    return parser


def _add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="for the simulators (default: 1)")


def _add_filters(parser: argparse.ArgumentParser) -> None:
    example = """such as 'rdma.*' or 'yarn.queue.*{queue="root.etl"}'"""
    parser.add_argument("--include", action="append", default=[], metavar="PATTERN", help=f"show only this, {example}")
    parser.add_argument("--exclude", action="append", default=[], metavar="PATTERN", help="leave this out")


def _add_config(parser: argparse.ArgumentParser, *, filters: bool = False) -> None:
    parser.add_argument("-c", "--config", type=Path, metavar="FILE", help="a TOML file, in place of the flags below")
    parser.add_argument("--interval", metavar="TIME", help="how often to poll, such as 10s")
    if filters:
        _add_filters(parser)
    _add_table_flags(parser, "sources")
    _add_table_flags(parser, "sinks")


def _add_topics(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, metavar="FILE", help="read the topics of this file's Kafka sink")
    parser.add_argument("--sink", metavar="NAME", help="which sink, if the file has several")
    parser.add_argument("--kafka", action="append", metavar="HOST:PORT", help="a broker, in place of a file")
    parser.add_argument("--topic", help="the topic of samples (default: the sink's, or clustertap.metrics)")
    parser.add_argument("--events-topic", metavar="TOPIC", help="the topic of events, likewise")
    _add_filters(parser)


def _add_table_flags(parser: argparse.ArgumentParser, section: str) -> None:
    group = parser.add_argument_group(section)
    for flag in plugins.flags():
        if flag.table.startswith(section) and flag.key:
            action = "append" if flag.repeats else "store"
            group.add_argument(flag.name, dest=flag.name, action=action, metavar=flag.metavar, help=flag.help)
        elif flag.table.startswith(section):
            group.add_argument(flag.name, dest=flag.name, action="store_true", default=None, help=flag.help)
