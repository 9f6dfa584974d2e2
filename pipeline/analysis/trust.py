"""How far a report's figures can be trusted: the flags that they can have, and what the records cover."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.analysis.audit import DROPPED_RECORDS
from pipeline.analysis.dataset import Dataset
from pipeline.analysis.origin import may_have_fed
from pipeline.analysis.period import Period
from pipeline.records import INCOMPLETE, RESET, SATURATED
from pipeline.util.text import counted

DROPPED = "dropped"
ESTIMATED = "estimated"
HOLE = "hole"
OVERLAP = "overlap"
PARTIAL = "partial"

FIGURE_FLAGS = {
    DROPPED: "Records were lost on their way here, and some may have belonged to this figure. It may be too low.",
    ESTIMATED: "Polls were missed across midnight or an end of the period, so an amount was shared out by time.",
    HOLE: "No record covers a part of the period, so the figure may be too low.",
    INCOMPLETE: "The system could not account for everything, as after a failover, so the figure may be too low.",
    OVERLAP: "Two pollers reported the same time. It was counted once, which can be off by a poll.",
    PARTIAL: "The records start after the start of this figure's period, or stop before its end.",
    RESET: "A counter started again, so the figure may be too low.",
    SATURATED: "A counter was stuck at its maximum, so the figure may be too low.",
}
# With one of these, even a series that shows no growth may have had some.
LOWER_BOUND_FLAGS = frozenset({HOLE, INCOMPLETE, RESET, SATURATED})

_MAX_SPANS_LISTED = 3

_EXTENTS = """
SELECT coalesce(labels_json ->> $scope, ''), min(first), max(last) FROM (
    SELECT labels_json, min(coalesce(since, time)) AS first, max(time) AS last FROM samples
    WHERE name IN ($witness, $fallback) GROUP BY labels_json
) GROUP BY 1
"""
_HOLES = """
SELECT scope, covered, start FROM (
    SELECT coalesce(labels_json ->> $scope, '') AS scope, coalesce(since, time) AS start, max(time) OVER (
        PARTITION BY scope ORDER BY start, time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS covered
    FROM samples WHERE name = $witness
) WHERE covered < start ORDER BY covered
"""
# A sink drops its oldest records, so what it lost was read before the drop, by as long as its backlog was old.
# If the records do not say what its host polls, the scope is NULL, and the drop may have hit anything.
_DROPS = """
WITH drops AS (
    SELECT labels['host'] AS host, labels['sink'] AS sink, since, time, delta_integer FROM samples
    WHERE name = $dropped AND delta_integer > 0
), ages AS (
    SELECT labels['host'] AS host, labels['sink'] AS sink, time, value FROM samples
    WHERE name = 'clustertap.sink.backlog_age_seconds' AND value > 0
), pollers AS (
    SELECT DISTINCT labels_json ->> 'host' AS host, labels_json ->> 'source' AS source, labels_json ->> $scope AS scope
    FROM (SELECT DISTINCT labels_json FROM samples WHERE name = 'clustertap.target.up')
)
SELECT scope, host, sink, min(since - coalesce(value * 1000, 0))::BIGINT, max(time), sum(delta_integer)
FROM drops LEFT JOIN pollers USING (host) LEFT JOIN ages USING (host, sink, time)
WHERE coalesce(source, $source) = $source
GROUP BY scope, host, sink, time // 3600000 ORDER BY 4
"""
COVERAGE_READS = (DROPPED_RECORDS, "clustertap.sink.backlog_age_seconds", "clustertap.target.up")


class Gap(Struct, frozen=True):
    flag: str
    start: int
    end: int
    what: str  # a sentence, less its times


class Coverage(Struct):
    """The time for which there are records of one cluster or host, and the known gaps in it."""

    name: str
    first: int
    last: int
    gaps: list[Gap] = []
    scope: str = ""  # what `name` names, such as a cluster

    @property
    def subject(self) -> str:
        """The words that begin a sentence about these records."""
        return " ".join(filter(None, ("The records of", self.scope, self.name)))

    def flags(self, start: int | None, end: int | None) -> set[str]:
        """Return the flags for a figure that covers this time. None stands for the start or the end of the records."""
        flags = {gap.flag for gap in self._touching(start, end)}
        if (start is not None and start < self.first) or (end is not None and end > self.last):
            flags.add(PARTIAL)
        return flags

    def warnings(self, period: Period) -> Iterator[str]:
        """Yield a sentence for each way in which the records fall short of the period."""
        if period.start is not None and period.start < self.first:
            yield f"{self.subject} start at {period.show(self.first)}, after the start of the period."
        if period.end is not None and period.end > self.last:
            yield f"{self.subject} stop at {period.show(self.last)}, before the end of the period."
        gaps = self._touching(period.start, period.end)
        for gap in gaps[:_MAX_SPANS_LISTED]:
            yield f"{gap.what} between {period.show(gap.start)} and {period.show(gap.end)}."
        if len(gaps) > _MAX_SPANS_LISTED:
            yield f"{self.subject} have {counted(len(gaps) - _MAX_SPANS_LISTED, 'more such gap')}."

    def _touching(self, start: int | None, end: int | None) -> list[Gap]:
        return [gap for gap in self.gaps if Period(start, end).touches(gap.start, gap.end)]


def find_coverage(dataset: Dataset, *, source: str, scope: str, witness: str, fallback: str) -> dict[str, Coverage]:
    """Return what the records of a source cover, for each value of the label `scope`, such as each cluster.

    `witness` is a counter that every poll gives, so a hole in it shows that anything else may be missing too.
    `fallback` is a metric that shows the start and end of the records where a filter has left the witness out.
    A report that calls this must read both, and `COVERAGE_READS`.
    """
    extents = dataset.execute(_EXTENTS, scope=scope, witness=witness, fallback=fallback)
    found = {name: Coverage(name, first, last, scope=scope) for name, first, last in sorted(extents)}
    for name, start, end in dataset.execute(_HOLES, scope=scope, witness=witness):
        found[name].gaps.append(Gap(HOLE, start, end, f"{found[name].subject} have a hole"))
    if dataset.execute("FROM samples WHERE name = $name AND delta_integer > 0 LIMIT 1", name=DROPPED_RECORDS):
        for name, host, sink, start, end, count in dataset.execute(
            _DROPS, dropped=DROPPED_RECORDS, scope=scope, source=source
        ):
            gap = Gap(DROPPED, start, end, f"The sink {sink} on {host} dropped {counted(count, 'record')}, read")
            for covered in found.values() if may_have_fed(sink or "", dataset.topics) else ():
                if name in (None, covered.name):
                    covered.gaps.append(gap)
    for loss in dataset.losses:
        what = f"Records may have left partition {loss.partition} of {loss.topic} unarchived, if they were sent"
        for covered in found.values():
            covered.gaps.append(Gap(DROPPED, loss.since, loss.time, what))
    return found
