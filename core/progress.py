"""Progress for long work. It goes through logging, so a terminal and Dagster show the same."""

import logging
import time

log = logging.getLogger("headwater")
log.setLevel(logging.INFO)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Logs the estimated time left once the pace is known, and then at intervals."""

    FIRST_REPORT = 3.0  # seconds
    INTERVAL = 15.0

    def __init__(self, task: str | None, total: int) -> None:
        """Pass no `task` to log nothing, as for work inside a loop that already reports."""
        self.task, self.total, self.done = task, total, 0
        self._started = time.monotonic()
        self._due = self._started + self.FIRST_REPORT

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        now = time.monotonic()
        # The first few units of work predict the rest poorly, but silence is worse.
        can_estimate = self.done > self.total / 10 or now >= self._started + self.INTERVAL
        if self.task and now >= self._due and can_estimate and 0 < self.done < self.total:
            self._due = now + self.INTERVAL
            left = (now - self._started) * (self.total - self.done) / self.done
            log.info(f"{self.task}: {self.done / self.total:.0%} done, about {duration(left)} left")
