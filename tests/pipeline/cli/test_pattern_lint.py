"""Patterns that can match nothing."""

from pathlib import Path

import pytest

from pipeline.cli.pattern_lint import idle_in_config
from pipeline.config import loader
from tests.support.program import run_clustertap

CURE = 'did you mean "rdma.port.transmit_bytes"?'


def warnings(source=(), sink=()):
    rdma = {"labels": {"fabric": "a"}, "exclude": source}
    document = {"labels": {"dc": "a"}, "sources": {"rdma": rdma}, "sinks": {"stdout": {"include": sink}}}
    return idle_in_config(loader.parse(document, Path()))


@pytest.mark.parametrize("where", ["source", "sink"])
@pytest.mark.parametrize(
    ("pattern", "ending"),
    [
        ("port_xmit_data", CURE),
        ("rdma_port_transmit_bytes_total", CURE),
        ("rdma.port.transmit_byte", CURE),
        ('rdma.port.symbol_error{port="1"}', 'did you mean "rdma.port.symbol_errors"?'),
        ("rdma_port_*", 'did you mean "rdma.port.*"?'),
        ("rdma_*_bytes_total", '_bytes"'),
        ("yarn.*", "see clustertap metrics"),
        ('*{devise="x"}', 'has the label devise; did you mean "device"?'),
        ('rdma.device.added{prot!="1"}', "fabric, host"),
    ],
)
def test_a_slip_gets_one_warning_with_a_cure(where, pattern, ending):
    (warning,) = warnings(**{where: [pattern, pattern]})
    assert repr(pattern) in warning
    assert warning.endswith(ending)


def test_what_can_match_gets_none():
    fine = ["rdma.*", '*{host="a", port="1", dc="a", fabric="a"}', "rdma.raw.odd", '*{raw="x"}', "rdma.device.added"]
    assert warnings(fine, [*fine, 'clustertap.*{sink="x"}']) == []


def test_a_source_does_not_see_the_self_metrics():
    assert "of the rdma source" in warnings(source="clustertap.*")[0]


@pytest.mark.parametrize("command", ["once --sysfs . --interval 50ms", "demo --duration 50ms", "audit /dev/null"])
def test_a_flag_is_warned_of(command, tmp_path):
    assert CURE in run_clustertap(*command.split(), "--include", "port_xmit_data", cwd=tmp_path).stderr


def test_run_logs_it_and_top_shows_it(program, simulated, tmp_path):
    (tmp_path / "c.toml").write_text(f'sources.rdma = {{ sysfs = "{simulated.sysfs}", exclude = "port_xmit_data" }}')
    service, top = (program(command, "-c", tmp_path / "c.toml") for command in ("run", "top"))
    service.wait_for_log(CURE)
    top.wait_until(lambda: CURE in " ".join(top.stdout.split()))
