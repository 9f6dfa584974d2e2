"""The reader's shortcuts against its full path, on the same seeded readings."""

from random import Random

import pytest

from pipeline import Dips, Rebuilds, Saturates, Window, Wraps
from pipeline.tracking import checkpoint
from pipeline.tracking.baselines import NEVER_UNCHANGED
from pipeline.tracking.part_reader import PartReader
from tests.support.tracker_harness import TrackerHarness, counter

FALLS = [None, Wraps(8, 10), Saturates(8), Dips(), Rebuilds(), Window(10)]
EDGES = [0, 250, 2**53 - 9, 2**61 - 9, 2**63 - 9, 2**64 - 9]
KEYS = [f"{kind}{number}" for kind in "cg" for number in range(len(EDGES))]


def readings(random):
    """Mostly steady growth, up to and past each limit of exact arithmetic, with every kind of upset in between."""
    counts, epoch = dict(zip(KEYS, EDGES * 2, strict=True)), 0
    for _ in range(60):
        values = {}
        for key, edge in zip(KEYS, EDGES * 2, strict=True):
            count = counts[key] = edge if random.random() < 0.1 else counts[key] + random.choice([0, 0, 1, 2, 5])
            # Past 2**53, a double that equals the last integer is the same reading, and keeps the integer's spelling.
            double = float(count) if count <= 2**53 else count
            upsets = [count % 1000 + 0.5, 2.0**60, count - 1, -count, None, "7", float("nan"), float("inf")]
            if random.random() < 0.97:
                values[key] = random.choice(upsets if random.random() < 0.1 else [count, count, double])
        epoch += random.random() < 0.05
        upsets = [{"after": 40}, {"after": 0}, {"incomplete": {"c0"}}, {"cleared": True}]
        yield values, {"epoch": str(epoch), **(random.choice(upsets) if random.random() < 0.2 else {})}


def bar_shortcuts(harness):
    for part in harness.baselines.parts.values():
        for series in part.series.values():
            series.ceiling = 0
            if not harness.policy.heartbeat:  # under one, only the shortcut keeps a record back
                series.unchanged_raw = NEVER_UNCHANGED


@pytest.mark.parametrize("heartbeat", [None, 30])
@pytest.mark.parametrize("falls", FALLS, ids=repr)
@pytest.mark.parametrize(("unit", "limits"), [({}, {"max_count": 2**53}), ({"scale": 4}, {}), ({"divisor": 8}, {})])
def test_the_shortcuts_give_the_same_records_and_the_same_state(falls, heartbeat, unit, limits):
    random = Random(f"{falls}{heartbeat}{unit}")
    quick, full = (TrackerHarness(counter(falls, **unit), heartbeat=heartbeat) for _ in range(2))
    for values, part in readings(random):
        if random.random() < 0.03:
            quick.restart()
            full.restart()
        bar_shortcuts(full)
        # By `repr`, since 1 and 1.0 are equal but are not the same record.
        assert repr(quick.poll(values, **part, **limits)) == repr(full.poll(values, **part, **limits))
        assert quick.tracker.problems == full.tracker.problems
        assert list(checkpoint.save(quick.baselines, None)) == list(checkpoint.save(full.baselines, None))


@pytest.mark.parametrize("falls", FALLS[:-1], ids=repr)
def test_steady_series_take_the_shortcuts(falls, monkeypatch):
    harness = TrackerHarness(counter(falls, scale=4))
    harness.poll({"c": 1, "c_still": 1, "g": 1, "g_still": 0.5})
    monkeypatch.delattr(PartReader, "_read_in_full")
    records = harness.poll({"c": 6.0, "c_still": 1.0, "g": 0, "g_still": 0.5})
    assert [(record["value"], record.get("rate")) for record in records] == [(24, 2), (4, 0), (0, None), (0.5, None)]
