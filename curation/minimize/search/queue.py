"""Best-first search over what to do with each value in a prompt.

It follows "Operationalizing Data Minimization for Privacy-Preserving LLM Prompting" (OpenReview
rpcnvW33EG). README.md, in this folder, lists the departures.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from headwater.settings.minimize import Action

Choice = tuple[Action, ...]
Options = Sequence[Action]  # what may be done with one value, the most private first

ACTIONS: Options = ("redact", "abstract", "retain")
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
    """Score a choice: 2 for each value that is hidden, and 1 for each that is abstracted."""
    return sum(_PRIVACY[action] for action in choice)


def search(options: Sequence[Options], works: Callable[[Choice], bool], budget: int) -> Result:
    """Find the most private choice that works, or else fall back to each value's last option."""
    fallback = tuple(actions[-1] for actions in options)
    tried: dict[Choice, bool] = {}

    def test(choice: Choice) -> bool:
        if choice not in tried:
            if len(tried) == budget:
                raise _OutOfBudgetError
            tried[choice] = works(choice)
        return tried[choice]

    def strongest_alone(index: int) -> Action:
        stronger = options[index][:-1]
        return next((a for a in stronger if test(_with(fallback, index, a))), fallback[index])

    try:
        if test(strongest := tuple(actions[0] for actions in options)):
            return Result(strongest, len(tried), "found")
        root = tuple(map(strongest_alone, range(len(options))))
        heap, queued = [(-privacy(root), root)], {root}
        while heap:
            _, choice = heapq.heappop(heap)
            if test(choice):
                return Result(choice, len(tried), "found")
            for index, actions in enumerate(options):
                for weaker in actions[actions.index(choice[index]) + 1 :][:1]:
                    if (relaxed := _with(choice, index, weaker)) not in queued:
                        queued.add(relaxed)
                        heapq.heappush(heap, (-privacy(relaxed), relaxed))
        return Result(fallback, len(tried), "unmet")
    except _OutOfBudgetError:
        best = max((choice for choice in tried if tried[choice]), key=privacy, default=fallback)
        return Result(best, len(tried), "exhausted")


def _with(choice: Choice, index: int, action: Action) -> Choice:
    return (*choice[:index], action, *choice[index + 1 :])
