"""Rewrite one record, giving each value one replacement throughout."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from headwater.curation.minimize.abstraction import abstract, fit_age, parse_age
from headwater.curation.minimize.spans import PIECE, Findings, Span, outside, pieces_of, words_of
from headwater.curation.minimize.surrogates.record import Surrogates
from headwater.hashing import Key
from headwater.records.schema import PLACEHOLDER
from headwater.settings.minimize import Action

WordTest = Callable[[str], bool]

_PEOPLE = ("PERSON", "PUBLIC_PERSON")
_DIGITS_ONLY = ("PHONE", "CARD", "IBAN", "NATIONAL_ID")


class Value(NamedTuple):
    """One piece of personal data, however it is spelt."""

    type: str
    key: str


class Rewriter:
    """Replaces the findings in one record, and remembers what it did across rounds."""

    def __init__(
        self, policy: Mapping[str, Action], key: Key, choices: Mapping[Value, Action] | None = None
    ) -> None:
        """Follow `policy` by type, except for the single values in `choices`."""
        self._policy, self._key, self._choices = policy, key, choices or {}
        self._numbers: Counter[str] = Counter()
        self._surrogates = Surrogates()
        self.decisions: dict[Value, tuple[str, Action]] = {}  # with its first spelling
        self.replacements: dict[Value, str] = {}
        self.originals: dict[str, str] = {}  # by replacement
        self.stand_ins: set[str] = set()  # the words that abstractions and surrogates brought in

    def __call__(
        self, texts: Sequence[str], findings: Findings, order: Sequence[int] | None = None
    ) -> list[str]:
        """Return the rewritten texts. `order` is that in which they were said."""
        for text in texts:
            for name, number in PLACEHOLDER.findall(text):
                self._numbers[name] = max(self._numbers[name], int(number))
        order, values = order or range(len(texts)), values_of(texts, findings)
        for index in order:
            for span, value in zip(findings[index], values[index], strict=True):
                action = self._choices.get(value) or self._policy[value.type]
                self.decisions.setdefault(value, (texts[index][span.start : span.end], action))
        self._keep_ages_apart()
        surrogates = self._draw([(texts[i], findings[i], values[i]) for i in order])
        rewritten = list(texts)
        for index in order:
            text, segments, position = texts[index], [], 0
            for span, value in zip(findings[index], values[index], strict=True):
                original, action = text[span.start : span.end], self.decisions[value][1]
                if action != "retain" and span.start >= position:
                    new = surrogates.get((value.type, original)) or self._blur(value, action)
                    self.replacements.setdefault(value, new)
                    end, new = fit_age(text, span, new) if value.type == "AGE" else (span.end, new)
                    segments += [text[position : span.start], new]
                    position = end
                    self.originals.setdefault(new, original)
                    if action != "redact":
                        self.stand_ins.update(pieces_of(new))
            rewritten[index] = "".join([*segments, text[position:]])
        return rewritten

    def _blur(self, value: Value, action: Action) -> str:
        """Return a value's placeholder or abstraction."""
        if value in self.replacements:
            return self.replacements[value]
        if action == "abstract":
            return abstract(self.decisions[value][0], value.type)
        self._numbers[value.type] += 1
        return f"[{value.type}_{self._numbers[value.type]}]"

    def _keep_ages_apart(self) -> None:
        """Give surrogates to ages that would be abstracted alike, such as 92 and 93."""
        alike = defaultdict(list)
        for value, (original, action) in self.decisions.items():
            if (value.type, action) == ("AGE", "abstract"):
                alike[abstract(original, "AGE")].append(value)
        for values in alike.values():
            if len({parse_age(value.key) for value in values}) > 1:
                self.decisions |= {v: (self.decisions[v][0], "surrogate") for v in values}

    def _draw(
        self, turns: Sequence[tuple[str, list[Span], list[Value]]]
    ) -> dict[tuple[str, str], str]:
        """Draw a surrogate for each type and spelling that gets one.

        A seed is a keyed hash of the conversation up to the value. So rows that share a prompt
        share its surrogates, other conversations get others, and no guess can be tested.
        """
        seeds: dict[tuple[str, str], str] = {}
        seed = ""
        for text, spans, values in turns:
            seed = self._key.hash("surrogates", [seed, text])
            for span, value in zip(spans, values, strict=True):
                if self.decisions[value][1] == "surrogate":
                    seeds.setdefault((value.type, text[span.start : span.end]), seed)
        if seeds:
            self._surrogates.avoid(text for text, _, _ in turns)
        if ages := [spelling for type_, spelling in seeds if type_ == "AGE"]:
            self._surrogates.draw_ages(ages, seeds["AGE", ages[0]])
        wholes_first = sorted(seeds, key=lambda found: (found[0] not in _PEOPLE, -len(found[1])))
        return {
            (type_, spelling): self._surrogates(spelling, type_, seeds[type_, spelling])
            for type_, spelling in wholes_first
        }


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
    texts: Sequence[str], findings: Findings, is_stand_in: WordTest, is_plain: WordTest
) -> Findings:
    """Return the parts of the findings that no earlier replacement brought in.

    A tagger may take a surrogate name together with a plain word beside it, which then stays.
    """

    def rest(text: str, span: Span) -> Iterator[Span]:
        pieces = {m.span(): m[0].casefold() for m in PIECE.finditer(text, span.start, span.end)}
        holes = {place for place, piece in pieces.items() if is_stand_in(piece)}
        if holes and span.type in _PEOPLE:
            holes |= {place for place, piece in pieces.items() if is_plain(piece)}
        return outside([span], [Span(*place, "") for place in sorted(holes)], text)

    both = zip(texts, findings, strict=True)
    return [[part for span in spans for part in rest(text, span)] for text, spans in both]


def _value(original: str, type_: str) -> Value:
    if type_ == "SECRET":
        return Value(type_, original)
    return Value(type_, ("" if type_ in _DIGITS_ONLY else " ").join(words_of(original)))
