"""A steady clock that a test can push on."""

import time


class Clock:
    """Moves the clock behind `Moment` and the simulators. Deadlines, which use another, do not notice."""

    def __init__(self, monkeypatch):
        self.skipped = 0.0
        real = time.clock_gettime
        monkeypatch.setattr(time, "clock_gettime", lambda which: real(which) + self.skipped)

    def skip(self, seconds):
        self.skipped += seconds
