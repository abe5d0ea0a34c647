"""Search each record's prompt, and keep count of what every model needed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headwater.compute.protocols import LanguageModel
from headwater.curation.minimize.rewriting import Rewriter, Value, values_of
from headwater.curation.minimize.search.queue import LADDER, Choice, Ladder, Result, search
from headwater.curation.minimize.search.utility import (
    Prompt,
    Responder,
    Utility,
    gives_answer,
    keeps_likelihood,
    satisfies_judge,
)
from headwater.curation.minimize.spans import Findings
from headwater.curation.minimize.texts import places_of, texts_of, with_texts
from headwater.records.schema import Message, Row
from headwater.settings.minimize import INDIRECT_TYPES, Action, Search

_ASKING = """\
You are about to answer this message:
{message}

How much do you need to know of "{value}" to answer it well: nothing, roughly, or exactly?"""
_NEEDS = ("nothing", "roughly", "exactly")  # in the order of LADDER


@dataclass(frozen=True)
class Problem:
    """One prompt, as the search sees it."""

    types: Sequence[str]
    values: Sequence[str]
    ladders: Sequence[Ladder]
    render: Callable[[Choice], Prompt]

    @property
    def fullest(self) -> Prompt:
        return self.render(tuple(ladder[-1] for ladder in self.ladders))

    def search(self, works: Utility, budget: int) -> Result:
        return search(self.ladders, lambda choice: works(self.render(choice)), budget)

    def ask(self, responder: Responder, works: Utility) -> Result:
        """The baseline: the model says what it needs. Without an answer, it gets the value."""
        message, choice, calls = self.fullest.messages[-1]["content"], [], 1
        for value, ladder in zip(self.values, self.ladders, strict=True):
            need = None
            if len(ladder) > 1:
                question = _ASKING.format(message=message, value=value)
                need = responder.choose([Message(role="user", content=question)], _NEEDS)
                calls += 1
            choice.append(
                LADDER[need] if need is not None and LADDER[need] in ladder else ladder[-1]
            )
        worked = works(self.render(tuple(choice)))
        return Result(tuple(choice), calls, "found" if worked else "unmet")


class Tally:
    """Counts alone, by model and method."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._types: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)

    def add(self, model: str, method: str, problem: Problem, result: Result) -> None:
        self._totals[model, method].update({"prompts": 1, "calls": result.tests, result.outcome: 1})
        self._types[model, method].update(zip(problem.types, result.choice, strict=True))

    def summary(self) -> list[dict[str, Any]]:
        entries = []
        for (model, method), totals in self._totals.items():
            types: dict[str, dict[str, int]] = defaultdict(dict)
            for (type_, action), count in sorted(self._types[model, method].items()):
                types[type_][action] = count
            counts = {
                name: totals[name] for name in ("prompts", "calls", "found", "unmet", "exhausted")
            }
            entries.append({"model": model, "method": method, **counts, "types": dict(types)})
        return entries

    def metrics(self) -> dict[str, float]:
        """The deciding model's. It is the first to be counted."""
        metrics: dict[str, float] = {}
        first = next(iter(self._totals), ("",))[0]
        for (model, method), totals in self._totals.items():
            counts = totals.copy()
            for (_, action), count in self._types[model, method].items():
                counts[action] += count
            metrics |= {
                f"{method}.{name}": float(n) for name, n in counts.items() if model == first
            }
        return metrics


def ladder_for(type_: str, action: Action) -> Ladder:
    """Never more than the policy discloses, and never a direct identifier."""
    if action == "surrogate":
        return (action,)
    ladder = LADDER[: LADDER.index(action) + 1]
    return ladder if type_ in INDIRECT_TYPES else ladder[:2]


class Searcher:
    """The first model decides. The others are only reported on."""

    def __init__(
        self,
        settings: Search,
        policy: Mapping[str, Action],
        models: Sequence[LanguageModel],
        judge: LanguageModel | None = None,
        choices: Sequence[str] = (),
    ) -> None:
        self._settings, self._policy, self._models = settings, policy, models
        self._judge, self._choices = judge, choices
        self.tally = Tally()

    def __call__(self, row: Row, found: Findings) -> dict[Value, Action]:
        texts, places = texts_of(row), places_of(row)
        by_text = values_of(texts, found)
        said = {
            value: texts[at][span.start : span.end]
            for at in places["prompt"]
            for span, value in zip(found[at], by_text[at], strict=True)
        }
        ladders = [ladder_for(value.type, self._policy[value.type]) for value in said]

        def rewritten(choice: Choice) -> tuple[Row, Rewriter]:
            rewriter = Rewriter(self._policy, dict(zip(said, choice, strict=True)))
            return with_texts(row, rewriter(texts, found)), rewriter

        def render(choice: Choice) -> Prompt:
            record, rewriter = rewritten(choice)
            return Prompt(record["prompt"], rewriter.originals)

        floor = tuple(ladder[-1] for ladder in ladders)
        chosen = floor
        # Without a reply that someone preferred, there is nothing for a prompt to work towards.
        if (side := _preferred(row)) and any(len(ladder) > 1 for ladder in ladders):
            problem = Problem([value.type for value in said], [*said.values()], ladders, render)
            gold, reply = row[side][0]["content"], rewritten(floor)[0][side][0]["content"]
            chosen = [self._solve(m, problem, row["id"], gold, reply) for m in self._models][0]  # noqa: RUF015
        return dict(zip(said, chosen, strict=True))

    def _solve(
        self, model: LanguageModel, problem: Problem, row: str, gold: str, reply: str
    ) -> Choice:
        settings = self._settings
        responder = Responder(model, settings.max_tokens, [row])
        if settings.utility == "answer":
            works = gives_answer(responder, gold, self._choices)
        elif settings.utility == "likelihood":
            works = keeps_likelihood(responder, problem.fullest, reply, settings.tolerance)
        else:
            judge = Responder(self._judge or model, settings.max_tokens, [row])
            works = satisfies_judge(responder, problem.fullest, judge)
        result = problem.search(works, settings.budget)
        self.tally.add(model.name, "search", problem, result)
        if settings.baseline:
            self.tally.add(model.name, "asked", problem, problem.ask(responder, works))
        return result.choice


def _preferred(row: Row) -> str | None:
    if row["kind"] == "pair" and row["label"] != 0.5:
        return "a" if row["label"] > 0.5 else "b"
    return "a" if row["kind"] == "rating" and row["label"] > 0.5 else None
