"""Records with their sums and flags by day, on which the reports and the billing example must agree."""

from tests.support.reports import usage

FIRST = usage("01 10:00", "01 10:01", 5, "new")
DAILY_CASES = {
    "a repeat": ([FIRST, usage("01 10:01", "01 10:02", 7), FIRST], {"01": (12,)}),
    "midnight": ([usage("01 23:59:57", "02 00:00:07", 100, "new")], {"01": (30,), "02": (70,)}),
    "up to midnight": ([usage("01 23:00", "02 00:00", 9, "new")], {"01": (9,)}),
    "from midnight": ([usage("02 00:00", "02 01:00", 9, "new")], {"02": (9,)}),
    "several midnights": (
        [usage("01 12:00", "04 00:00", 101, "new")],
        {"01": (20, "estimated"), "02": (40, "estimated"), "03": (41, "estimated")},
    ),
    "a long idle interval": ([usage("01 12:00", "02 12:00", 0, "new")], {"01": (0,), "02": (0,)}),
    "a flag reaches both days": (
        [usage("01 23:59:55", "02 00:00:05", 2, "incomplete", "new")],
        {"01": (1, "incomplete"), "02": (1, "incomplete")},
    ),
    "no delta": ([FIRST, usage("01 10:01", "01 10:02", None, "reset")], {"01": (5, "reset")}),
    "a hole": (
        [FIRST, usage("03 10:00", "03 10:01", 7), usage("03 10:01", "04 00:00", 1), usage("04 00:00", "04 00:01", 2)],
        {"01": (5, "hole"), "02": (0, "hole"), "03": (8, "hole"), "04": (2,)},
    ),
    "an account is born again": ([FIRST, usage("03 10:00", "03 10:01", 7, "new")], {"01": (5,), "03": (7,)}),
}
