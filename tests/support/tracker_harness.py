"""A tracker with no poller: the test gives it readings, at times that the test chooses."""

from pipeline import Kind, Metric, Moment, Part, Reading
from pipeline.filters import Filter
from pipeline.tracking import checkpoint
from pipeline.tracking.baselines import Baselines
from pipeline.tracking.policy import Policy
from pipeline.tracking.resolver import Resolver
from pipeline.tracking.tracker import Tracker
from tests.support.tap import as_records

START = 1_700_000_000_000


def counter(falls=None, **fields):
    return Metric("test.thing.calls", Kind.COUNTER, "Help.", labels=("key",), falls=falls, **fields)


GAUGE = Metric("test.thing.level", Kind.GAUGE, "Help.", labels=("key",))


class TrackerHarness:
    """Keys that begin with `g` are gauges, and the rest are `metric`. Each poll comes `after` seconds later."""

    def __init__(self, metric=None, wanted=None, **policy):
        self.metric = metric or counter()
        self.policy = Policy(**{"interval": 10, **policy})
        self.baselines = Baselines()
        self.wall, self.steady, self.clock_id = START, 0.0, "boot"
        self.resolved = []
        self._resolver = Resolver(self._resolve, {}, wanted or Filter())

    def _resolve(self, part, key):
        self.resolved.append(key)
        return GAUGE if key.startswith("g") else self.metric, {"key": key}

    def poll(self, values, after=10, **part):
        """The records, without what is the same in all of them."""
        self.wall += round(after * 1000)
        self.steady += after
        self.tracker = Tracker(self._resolver, self.policy, self.baselines)
        reading = Reading(parts=[Part(values=values, moment=Moment(self.wall, self.steady, self.clock_id), **part)])
        self.batches = list(self.tracker.track(reading))
        return [record for batch in self.batches for record in as_records(batch)]

    def one(self, value, **options):
        (record,) = self.poll({"c": value}, **options)
        return record

    def restart(self):
        loader = checkpoint.Loader(checkpoint.join(list(checkpoint.save(self.baselines, None))), None)
        list(loader.steps())
        self.baselines = loader.baselines
