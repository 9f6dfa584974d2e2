import pytest

from pipeline import Period, ReportColumn
from pipeline.cli.views.report.cells import show

DURATIONS = {0: "0 s", 0.25: "250 ms", 44: "44 s", 59.7: "1 min", 62: "1 min 2 s", 12010: "3 h 20 min", 9e4: "1 d 1 h"}


@pytest.mark.parametrize(("seconds", "text"), DURATIONS.items())
def test_a_duration_has_whole_units(seconds, text):
    assert show(seconds, ReportColumn("held_seconds", "Held", "duration"), Period()) == text
