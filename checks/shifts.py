"""Hold a release whose new feedback is unlike the earlier, or is largely one person's."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt

from headwater.ledger.entries import Condition
from headwater.settings.schema import Checks

_MIN_ROWS = 20  # a share of fewer says little
_STANDARD_ERRORS = 4  # many shares are compared, so chance must explain very few
_REMEDY = "`headwater changes` shows more. If all is well, accept it with `headwater promote`."


@dataclass(frozen=True)
class Shift:
    """How many of the new rows, and of the earlier ones, have one value of a measure."""

    source: str | None  # None for all sources together
    measure: str
    value: str  # a topic is a word from the rows, so it stays out of the ledger
    new: int
    new_total: int
    old: int
    old_total: int

    @property
    def now(self) -> float:
        return self.new / self.new_total

    @property
    def before(self) -> float:
        return self.old / (self.old_total or 1)

    @property
    def size(self) -> float:
        return abs(self.now - self.before)

    @property
    def is_significant(self) -> bool:
        if min(self.new_total, self.old_total) < _MIN_ROWS:
            return False
        pooled = (self.new + self.old) / (self.new_total + self.old_total)
        variance = pooled * (1 - pooled) * (1 / self.new_total + 1 / self.old_total)
        return self.size > _STANDARD_ERRORS * sqrt(variance)

    def holds_release(self, limits: Checks) -> bool:
        if self.measure == "people":  # a small team has always had large shares
            is_large = self.now > max(limits.max_person_share, 2 * self.before)
            return is_large and self.new >= _MIN_ROWS and self.old_total >= _MIN_ROWS
        return self.size > limits.max_drift and self.is_significant

    def __str__(self) -> str:
        if self.measure == "people":
            return (
                f"One person supplied {self.now:.0%} of the {self.new_total:,} new rows, where the"
                f" most was {self.before:.0%}."
            )
        what = "one word of the prompts" if self.measure == "topics" else self.value
        return (
            f"The source {self.source} has shifted in {self.measure} ({what}): from"
            f" {self.before:.0%} of its rows to {self.now:.0%} of the new ones."
        )


def steady(shifts: Iterable[Shift], limits: Checks) -> Condition:
    """Require that no shift passes its limit, and name the largest that does."""
    if sudden := [shift for shift in shifts if shift.holds_release(limits)]:
        finding = f"{max(sudden, key=lambda shift: shift.size)} {_REMEDY}"
        return Condition(name="new feedback", result="held", finding=finding)
    finding = "The new feedback shows no sudden shift, and is not largely one person's."
    return Condition(name="new feedback", result="passed", finding=finding)
