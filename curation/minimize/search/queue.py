"""Best-first search over what to do with each value in a prompt.

It follows "Operationalizing Data Minimization for Privacy-Preserving LLM Prompting" (OpenReview
rpcnvW33EG). docs/minimizing.md lists the departures.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from headwater.settings.minimize import Action

Choice = tuple[Action, ...]
Ladder = Sequence[Action]  # what may be done with one value, the most private first

LADDER: Ladder = ("redact", "abstract", "retain")
_PRIVACY = {"redact": 2, "surrogate": 2, "abstract": 1, "retain": 0}


@dataclass(frozen=True)
class Result:
    choice: Choice
    tests: int
    # `unmet`: no choice that was tried works. `exhausted`: the budget ended the search.
    outcome: Literal["found", "unmet", "exhausted"]


class _OutOfBudgetError(Exception):
    pass


def privacy(choice: Choice) -> int:
    return sum(_PRIVACY[action] for action in choice)


def search(ladders: Sequence[Ladder], works: Callable[[Choice], bool], budget: int) -> Result:
    """The most private choice that works. Failing that, the foot of every ladder."""
    floor = tuple(ladder[-1] for ladder in ladders)
    tried: dict[Choice, bool] = {}

    def test(choice: Choice) -> bool:
        if choice not in tried:
            if len(tried) == budget:
                raise _OutOfBudgetError
            tried[choice] = works(choice)
        return tried[choice]

    def strongest_alone(at: int) -> Action:
        stronger = ladders[at][:-1]
        return next((a for a in stronger if test(_with(floor, at, a))), floor[at])

    try:
        if test(top := tuple(ladder[0] for ladder in ladders)):
            return Result(top, len(tried), "found")
        root = tuple(map(strongest_alone, range(len(ladders))))
        heap, queued = [(-privacy(root), root)], {root}
        while heap:
            _, choice = heapq.heappop(heap)
            if test(choice):
                return Result(choice, len(tried), "found")
            for at, ladder in enumerate(ladders):
                for weaker in ladder[ladder.index(choice[at]) + 1 :][:1]:
                    if (relaxed := _with(choice, at, weaker)) not in queued:
                        queued.add(relaxed)
                        heapq.heappush(heap, (-privacy(relaxed), relaxed))
        return Result(floor, len(tried), "unmet")
    except _OutOfBudgetError:
        best = max((choice for choice in tried if tried[choice]), key=privacy, default=floor)
        return Result(best, len(tried), "exhausted")


def _with(choice: Choice, at: int, action: Action) -> Choice:
    return (*choice[:at], action, *choice[at + 1 :])
