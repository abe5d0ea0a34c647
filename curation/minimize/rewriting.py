"""Rewrite one record, giving each value one replacement throughout."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from headwater.curation.minimize.abstraction import abstract, fit_age
from headwater.curation.minimize.spans import Findings, Span, words_of
from headwater.curation.minimize.surrogates import surrogate
from headwater.hashing import digest
from headwater.records.schema import PLACEHOLDER
from headwater.settings.minimize import Action

_PEOPLE = ("PERSON", "PUBLIC_PERSON")
_DIGITS_ONLY = ("PHONE", "CARD", "IBAN", "NATIONAL_ID")
_REDRAWS = 20


class Value(NamedTuple):
    """One piece of personal data, however it is spelt."""

    type: str
    key: str


class Rewriter:
    """Replaces the findings in one record, and remembers what it did across rounds."""

    def __init__(self, policy: Mapping[str, Action], choices: Mapping[Value, Action] | None = None):
        """Follow `policy` by type, except for the single values in `choices`."""
        self._policy, self._choices = policy, choices or {}
        self._numbers: Counter[str] = Counter()
        self._surrogate_words: dict[str, str] = {}
        self.decisions: dict[Value, tuple[str, Action]] = {}  # with its first spelling
        self.replacements: dict[Value, str] = {}
        self.originals: dict[str, str] = {}  # by replacement
        self.stand_ins: set[str] = set()  # the words that abstractions and surrogates brought in

    def __call__(
        self, texts: Sequence[str], findings: Findings, order: Sequence[int] | None = None
    ) -> list[str]:
        """Return the rewritten texts. Placeholders are numbered taking the texts in `order`."""
        for text in texts:
            for name, number in PLACEHOLDER.findall(text):
                self._numbers[name] = max(self._numbers[name], int(number))
        values = values_of(texts, findings)
        record = _Record(texts, findings)
        rewritten = list(texts)
        for index in order or range(len(texts)):
            text, segments, position = texts[index], [], 0
            for span, value in zip(findings[index], values[index], strict=True):
                action = self._choices.get(value) or self._policy[value.type]
                original = text[span.start : span.end]
                self.decisions.setdefault(value, (original, action))
                if action != "retain" and span.start >= position:
                    end, new = span.end, self._replace(value, original, action, record)
                    if value.type == "AGE":
                        end, new = fit_age(text, span, new)
                    segments += [text[position : span.start], new]
                    position = end
                    self.originals.setdefault(new, original)
                    if action != "redact":
                        self.stand_ins.update(words_of(new))
            rewritten[index] = "".join([*segments, text[position:]])
        return rewritten

    def _replace(self, value: Value, original: str, action: Action, record: "_Record") -> str:
        if action == "surrogate" and value.type in _PEOPLE:
            self.replacements[value] = self._surrogate_name(value.key.split(), record)
            return self._surrogate_name(words_of(original), record)
        if value not in self.replacements:
            if action == "redact":
                self._numbers[value.type] += 1
                self.replacements[value] = f"[{value.type}_{self._numbers[value.type]}]"
            elif action == "abstract":
                self.replacements[value] = abstract(original, value.type)
            else:
                self.replacements[value] = self._draw(original, value.type, record)
        return self.replacements[value]

    def _surrogate_name(self, words: list[str], record: "_Record") -> str:
        """Replace a name word by word, so that a given name alone still means the same person."""
        for position, word in enumerate(words):
            if word not in self._surrogate_words:
                kind = "SURNAME" if position and position == len(words) - 1 else "GIVEN_NAME"
                self._surrogate_words[word] = self._draw(word, kind, record)
        return " ".join(self._surrogate_words[word] for word in words)

    def _draw(self, original: str, type_: str, record: "_Record") -> str:
        """Draw a surrogate that is neither in the record nor in use, giving up after 20 redraws."""
        taken = len(self.replacements), len(self._surrogate_words)
        for attempt in range(_REDRAWS + 1):
            made = surrogate(original, type_, f"{record.seed} {taken} {attempt}")
            words = set(words_of(made))
            if not (words <= record.words or words <= self.stand_ins):
                break
        self.stand_ins |= words
        return made


class _Record:
    """The record for which surrogates are drawn. Its seed reveals nothing of the hidden values."""

    def __init__(self, texts: Sequence[str], findings: Findings) -> None:
        self._texts, self._findings = texts, findings

    @cached_property
    def seed(self) -> str:
        both = zip(self._texts, self._findings, strict=True)
        return digest(sorted(outline(text, spans, [s.type for s in spans]) for text, spans in both))

    @cached_property
    def words(self) -> set[str]:
        return {word for text in self._texts for word in words_of(text)}


def outline(text: str, spans: Sequence[Span], labels: Sequence[str]) -> str:
    """Return the text with each span replaced by its label in brackets."""
    ends = [0, *(span.end for span in spans)]
    kept = (text[end : span.start] for end, span in zip(ends, spans, strict=False))
    return "".join(f"{a}[{b}]" for a, b in zip(kept, labels, strict=True)) + text[ends[-1] :]


def values_of(texts: Sequence[str], findings: Findings) -> list[list[Value]]:
    """Return each span's value. Part of a name counts as the whole, if only one name has it."""
    values = [
        [_value(text[span.start : span.end], span.type) for span in spans]
        for text, spans in zip(texts, findings, strict=True)
    ]
    wholes = defaultdict(set)
    for value in {v for in_text in values for v in in_text if v.type in _PEOPLE and " " in v.key}:
        for word in value.key.split():
            wholes[Value(value.type, word)].add(value)
    return [[min(wholes[v]) if len(wholes[v]) == 1 else v for v in in_text] for in_text in values]


def unexplained(
    texts: Sequence[str], findings: Findings, is_stand_in: Callable[[str], bool]
) -> Findings:
    """Return the findings that are not just an earlier replacement."""
    return [
        [span for span in spans if not all(map(is_stand_in, words_of(text[span.start : span.end])))]
        for text, spans in zip(texts, findings, strict=True)
    ]


def _value(original: str, type_: str) -> Value:
    if type_ == "SECRET":
        return Value(type_, original)
    return Value(type_, ("" if type_ in _DIGITS_ONLY else " ").join(words_of(original)))
