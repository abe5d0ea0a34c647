"""Rewrite one record, giving each value one replacement throughout."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

from headwater.curation.minimize.abstraction import abstract, fit_age
from headwater.curation.minimize.spans import PLACEHOLDER, Findings, Span, words_of
from headwater.curation.minimize.surrogates import surrogate
from headwater.hashing import digest
from headwater.settings.minimize import Action

_PEOPLE = ("PERSON", "PUBLIC_PERSON")
_DIGITS_ONLY = ("PHONE", "CARD", "IBAN", "NATIONAL_ID")
_REDRAWS = 20


class Value(NamedTuple):
    """One piece of personal data, however it is spelt."""

    type: str
    key: str


class Rewriter:
    def __init__(self, policy: Mapping[str, Action], choices: Mapping[Value, Action] | None = None):
        """`choices` override the policy for single values."""
        self._policy, self._choices = policy, choices or {}
        self._numbers: Counter[str] = Counter()
        self._surrogate_words: dict[str, str] = {}
        self.decisions: dict[Value, tuple[str, Action]] = {}  # with its first spelling
        self.replacements: dict[Value, str] = {}
        self.originals: dict[str, str] = {}  # by replacement
        self.stand_ins: set[str] = set()  # the words that abstractions and surrogates brought in

    def __call__(
        self, texts: Sequence[str], found: Findings, order: Sequence[int] | None = None
    ) -> list[str]:
        """Values are numbered as they appear, taking the texts in `order`."""
        for text in texts:
            for name, number in PLACEHOLDER.findall(text):
                self._numbers[name] = max(self._numbers[name], int(number))
        values = values_of(texts, found)
        context = _Context(texts, found)
        rewritten = list(texts)
        for index in order or range(len(texts)):
            text, pieces, position = texts[index], [], 0
            for span, value in zip(found[index], values[index], strict=True):
                action = self._choices.get(value) or self._policy[value.type]
                said = text[span.start : span.end]
                self.decisions.setdefault(value, (said, action))
                if action != "retain" and span.start >= position:
                    end, new = span.end, self._replace(value, said, action, context)
                    if value.type == "AGE":
                        end, new = fit_age(text, span, new)
                    pieces += [text[position : span.start], new]
                    position = end
                    self.originals.setdefault(new, said)
                    if action != "redact":
                        self.stand_ins.update(words_of(new))
            rewritten[index] = "".join([*pieces, text[position:]])
        return rewritten

    def _replace(self, value: Value, said: str, action: Action, context: "_Context") -> str:
        if action == "surrogate" and value.type in _PEOPLE:
            self.replacements[value] = self._surrogate_name(value.key.split(), context)
            return self._surrogate_name(words_of(said), context)
        if value not in self.replacements:
            if action == "redact":
                self._numbers[value.type] += 1
                self.replacements[value] = f"[{value.type}_{self._numbers[value.type]}]"
            elif action == "abstract":
                self.replacements[value] = abstract(said, value.type)
            else:
                self.replacements[value] = self._draw(said, value.type, context)
        return self.replacements[value]

    def _surrogate_name(self, words: list[str], context: "_Context") -> str:
        """Word by word, so that a given name alone still means the same person."""
        for place, word in enumerate(words):
            if word not in self._surrogate_words:
                kind = "SURNAME" if place and place == len(words) - 1 else "GIVEN_NAME"
                self._surrogate_words[word] = self._draw(word, kind, context)
        return " ".join(self._surrogate_words[word] for word in words)

    def _draw(self, said: str, type_: str, context: "_Context") -> str:
        """One that is neither in the record nor in use, if a few tries find it."""
        taken = len(self.replacements), len(self._surrogate_words)
        for attempt in count():
            made = surrogate(said, type_, f"{context.seed} {taken} {attempt}")
            words = set(words_of(made))
            if not (words <= context.words or words <= self.stand_ins) or attempt == _REDRAWS:
                self.stand_ins |= words
                return made
        raise AssertionError


class _Context:
    """What surrogates are drawn from. The seed holds nothing of the values that they hide."""

    def __init__(self, texts: Sequence[str], found: Findings) -> None:
        self._texts, self._found = texts, found

    @cached_property
    def seed(self) -> str:
        both = zip(self._texts, self._found, strict=True)
        return digest(sorted(outline(text, spans, [s.type for s in spans]) for text, spans in both))

    @cached_property
    def words(self) -> set[str]:
        return {word for text in self._texts for word in words_of(text)}


def outline(text: str, spans: Sequence[Span], labels: Sequence[str]) -> str:
    ends = [0, *(span.end for span in spans)]
    kept = (text[end : span.start] for end, span in zip(ends, spans, strict=False))
    return "".join(f"{a}[{b}]" for a, b in zip(kept, labels, strict=True)) + text[ends[-1] :]


def values_of(texts: Sequence[str], found: Findings) -> list[list[Value]]:
    """A part of a name is the same value as the whole, where only one name has that part."""
    values = [
        [_value(text[span.start : span.end], span.type) for span in spans]
        for text, spans in zip(texts, found, strict=True)
    ]
    wholes = defaultdict(set)
    for value in {v for own in values for v in own if v.type in _PEOPLE and " " in v.key}:
        for word in value.key.split():
            wholes[Value(value.type, word)].add(value)
    return [[min(wholes[v]) if len(wholes[v]) == 1 else v for v in own] for own in values]


def unexplained(
    texts: Sequence[str], found: Findings, is_stand_in: Callable[[str], bool]
) -> Findings:
    """The findings that are not just an earlier replacement."""
    return [
        [span for span in spans if not all(map(is_stand_in, words_of(text[span.start : span.end])))]
        for text, spans in zip(texts, found, strict=True)
    ]


def _value(said: str, type_: str) -> Value:
    if type_ == "SECRET":
        return Value(type_, said)
    return Value(type_, ("" if type_ in _DIGITS_ONLY else " ").join(words_of(said)))
