"""Search each record's prompt, and count what each model needed to be told."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headwater.compute.protocols import LanguageModel
from headwater.curation.minimize.rewriting import Rewriter, Value, values_of
from headwater.curation.minimize.search.queue import ACTIONS, Choice, Options, Result, search
from headwater.curation.minimize.search.utility import (
    Prompt,
    Responder,
    Utility,
    gives_answer,
    keeps_likelihood,
    satisfies_judge,
)
from headwater.curation.minimize.spans import Findings
from headwater.curation.minimize.texts import column_ranges, texts_of, with_texts
from headwater.hashing import Key
from headwater.records.schema import Message, Row
from headwater.settings.minimize import INDIRECT_TYPES, Action, Search

_NEED_QUESTION = """\
You are about to answer this message:
{message}

How much do you need to know of "{value}" to answer it well: nothing, roughly, or exactly?"""
_NEEDS = ("nothing", "roughly", "exactly")  # in the order of ACTIONS
_TOTALS = ("prompts", "calls", "found", "unmet", "exhausted")


@dataclass(frozen=True)
class Problem:
    """One prompt's values, the actions allowed for each, and how to render a choice of them."""

    types: Sequence[str]
    values: Sequence[str]
    options: Sequence[Options]
    render: Callable[[Choice], Prompt]

    @property
    def fullest(self) -> Prompt:
        """The prompt that discloses all that is allowed."""
        return self.render(tuple(actions[-1] for actions in self.options))

    def search(self, works: Utility, budget: int) -> Result:
        return search(self.options, lambda choice: works(self.render(choice)), budget)

    def ask(self, responder: Responder, works: Utility) -> Result:
        """Ask the model what it needs, as a baseline. If it does not say, it gets all it may."""
        message, choice, calls = self.fullest.messages[-1]["content"], [], 1
        for value, actions in zip(self.values, self.options, strict=True):
            need = None
            if len(actions) > 1:
                question = _NEED_QUESTION.format(message=message, value=value)
                need = responder.choose([Message(role="user", content=question)], _NEEDS)
                calls += 1
            wanted = actions[-1] if need is None else ACTIONS[need]
            choice.append(wanted if wanted in actions else actions[-1])
        worked = works(self.render(tuple(choice)))
        return Result(tuple(choice), calls, "found" if worked else "unmet")


class Tally:
    """Counts of outcomes and actions, by model and method. They hold no text."""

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
            counts = {name: totals[name] for name in _TOTALS}
            entries.append({"model": model, "method": method, **counts, "types": dict(types)})
        return entries

    def metrics(self) -> dict[str, float]:
        """Return the counts of the deciding model, which is the first to be counted."""
        metrics: dict[str, float] = {}
        first = next(iter(self._totals), ("",))[0]
        for (model, method), totals in self._totals.items():
            counts = totals.copy()
            for (_, action), count in self._types[model, method].items():
                counts[action] += count
            if model == first:
                metrics |= {f"{method}.{name}": float(count) for name, count in counts.items()}
        return metrics


def options_for(type_: str, action: Action) -> Options:
    """List a value's actions, down to the policy's. A direct identifier is never retained."""
    if action == "surrogate":
        return (action,)
    actions = ACTIONS[: ACTIONS.index(action) + 1]
    return actions if type_ in INDIRECT_TYPES else actions[:2]


class Searcher:
    """Chooses each value's action in a row. The first model decides; the rest are reported on."""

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

    def __call__(self, row: Row, findings: Findings) -> dict[Value, Action]:
        texts, ranges = texts_of(row), column_ranges(row)
        by_text = values_of(texts, findings)
        originals = {
            value: texts[index][span.start : span.end]
            for index in ranges["prompt"]
            for span, value in zip(findings[index], by_text[index], strict=True)
        }
        options = [options_for(value.type, self._policy[value.type]) for value in originals]

        def rewritten(choice: Choice) -> tuple[Row, Rewriter]:
            choices = dict(zip(originals, choice, strict=True))
            rewriter = Rewriter(self._policy, Key(row["id"].encode()), choices)
            return with_texts(row, rewriter(texts, findings)), rewriter

        def render(choice: Choice) -> Prompt:
            record, rewriter = rewritten(choice)
            return Prompt(record["prompt"], rewriter.originals)

        chosen = fallback = tuple(actions[-1] for actions in options)
        # Without a reply that someone preferred, there is nothing for a prompt to work towards.
        if (side := _preferred_side(row)) and any(len(actions) > 1 for actions in options):
            types = [value.type for value in originals]
            problem = Problem(types, list(originals.values()), options, render)
            gold, reply = row[side][0]["content"], rewritten(fallback)[0][side][0]["content"]
            chosen, *_ = [self._solve(m, problem, row["id"], gold, reply) for m in self._models]
        return dict(zip(originals, chosen, strict=True))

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


def _preferred_side(row: Row) -> str | None:
    if row["kind"] == "pair" and row["label"] != 0.5:
        return "a" if row["label"] > 0.5 else "b"
    return "a" if row["kind"] == "rating" and row["label"] > 0.5 else None
