"""Values that are known by the words before them: "my PIN is 4821", "Kundennummer: 48812907".

A value that is linked to its cue may have any form. One that is only near it, or that answers a
question which holds the cue, must look the part, and no word such as "order" may stand between.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from headwater.curation.minimize.rules.numbers import IMPERSONAL, is_quantity
from headwater.curation.minimize.rules.rule import Rule, any_of, follows
from headwater.curation.minimize.spans import Span

_WORD_EDGE = "(?:(?<![a-zà-ɏ])|(?![a-zà-ɏ]))"  # unlike \b, it also holds within Chinese
# Between a cue and its value, as in "password for the portal is: ", and in JSON within JSON.
_IS = any_of(
    "is its it['’]s was used_to_be c['’]est ist lautet war es era est était é è hai 是 为 為 है"
)
_NOUN = any_of(r"number num no\b\.? nr\b\.? code id card numero número numéro 号码? संख्या नंबर")
_LINK = (
    rf"(?: (?:for|on|of|to|de|du|für)(?: [\w-]{{1,20}}){{1,3}}?(?= {_IS} ))?"
    rf"(?:[ _-]{{0,3}}(?:{_NOUN}|{_IS}|now|still|just){_WORD_EDGE}|[ ]{{0,3}}[#:=(\\\"'“„«]){{0,8}}"
    r"(?: to(?= ))?[ ]{0,3}"
)
ASSIGNS = re.compile(rf"(?i)(?:{_IS}|[:=]| to)(?: now| still| just)?[ :\\\"'“„«]*$")
TOKEN = r"[^\s\"'`,;()\[\]{}<>\\“”«»\u3000-\u9fff]{3,200}+(?![(\[])"
_YEAR = re.compile(r"(?:19|20)\d\d|\d\d00")
_CLAUSE_END = re.compile(
    r"(?i)[.?] (?!(?:the|my) (?:new|old|right|correct) (?:one|number)\b)|\n|[。？]"
    rf"|(?<!lower )(?<!upper )(?:{IMPERSONAL})"
)
_IS_THE = (
    r"[\"',]?(?: (?:is|was|as|for|that['’]?s)(?: [a-z]{2,12})? (?:my|the|our)(?: [a-z]{2,12})?"
    r"|(?<=\b\d{3})| (?:pe|par|पर)) $"
)
_OF_A_THING = re.compile(rf"(?i)(?:{IMPERSONAL}) $")
_AFTER_A_CARD = re.compile(r"[ ,]{1,2}([01]\d/(?:20)?[2-4]\d)\b")
_OFTEN_CORRECTED = ("SECRET", "PHONE", "ACCOUNT_ID", "NATIONAL_ID")
_REACH = 56  # characters from a cue to the start of a value that is near it


@dataclass(frozen=True)
class Cue:
    type: str
    words: str  # separated by spaces. `_` stands for a space, a hyphen, an underscore or nothing
    accepts: Callable[[str, str], bool]  # given the value, and the text between the cue and it
    linked: str  # the form of a value in "CUE is VALUE"
    near: str | None = None  # and of one a few words away

    @cached_property
    def rule(self) -> Rule:
        unspaced = [word for word in self.words.split() if word[0] > "ɏ"]
        trigger = "|".join([rf"(?i)(^|[^a-z]){self._words}([^a-z]|$)", *unspaced])
        return Rule((self.type,), trigger, self._find)

    @cached_property
    def named(self) -> re.Pattern[str]:
        return re.compile(rf"(?i:(?<![?&]){_WORD_EDGE}{self._words}{_WORD_EDGE})")

    def in_answer(self, answer: str) -> Iterator[Span]:
        """Find the value in an answer to a question that names this cue."""
        impersonal = re.search(rf"(?i){IMPERSONAL}", answer)
        end = impersonal.start() if impersonal else len(answer)
        shape = self.near if self.linked == TOKEN else self.linked
        for match in _standing_alone(shape or self.linked).finditer(answer, 0, end):
            yield from self._span(match, " is ")

    def _find(self, text: str) -> Iterator[Span]:
        for cue in self.named.finditer(text):
            if follows(_OF_A_THING, text, cue.start(), 16) and cue[0].lower() == "code":
                continue
            linked = self._linked.match(text, cue.end())
            spans = list(self._span(linked, linked["link"])) if linked else []
            if self.near and (not spans or text[spans[0].start - 1] in '"“'):
                spans = [*spans, *self._near(text, cue, self.near)]
            yield from spans

    def _near(self, text: str, cue: re.Match[str], shape: str) -> Iterator[Span]:
        """Find the value in "4821 is my PIN", or else the first in the rest of the clause."""
        before = _standing_alone(shape, _IS_THE).search(
            text, max(0, cue.start() - _REACH), cue.start()
        )
        stop = _CLAUSE_END.search(text, cue.end() + 1, cue.end() + _REACH)
        end = stop.start() if stop else cue.end() + _REACH
        after = _standing_alone(shape).finditer(text, cue.end(), end + _REACH)
        for match in filter(None, [before, *after]):
            is_year = _YEAR.fullmatch(match["value"]) and match is not before
            if match.start() < end and not is_year and (spans := list(self._span(match, " is "))):
                yield from spans
                return

    def _span(self, match: re.Match[str], link: str) -> Iterator[Span]:
        value, start = match["value"].rstrip(".?:।"), match.start("value")
        span = Span(start, start + len(value), self.type)
        if (
            value
            and value[0] != "_"
            and self.accepts(value, link)
            and not is_quantity(match.string, span)
        ):
            yield span

    @cached_property
    def _words(self) -> str:
        return any_of(self.words).replace("[ ]", "[ _-]?")

    @cached_property
    def _linked(self) -> re.Pattern[str]:
        return re.compile(rf"(?P<link>(?i:{_LINK}))(?P<value>{self.linked})")


@lru_cache(1024)
def _standing_alone(shape: str, then: str = "") -> re.Pattern[str]:
    return re.compile(rf"(?<![A-Za-z\d_$£€₹@.,/-])(?P<value>{shape})(?![.,:/-]\d){then}")


def others_like(text: str, span: Span) -> Iterator[Span]:
    """Find later numbers of a value's form in its clause: "my PIN was 4821, and is now 7730"."""
    value = text[span.start : span.end]
    if span.type == "CARD" and (expiry := _AFTER_A_CARD.match(text, span.end)):
        yield Span(*expiry.span(1), "CARD")
    if span.type in _OFTEN_CORRECTED and re.fullmatch(r"[\d ./-]{4,24}", value):
        stop = _CLAUSE_END.search(text, span.end, span.end + _REACH)
        end = stop.start() if stop else span.end + _REACH
        form = re.sub(r"\d", r"\\d", re.escape(value)).replace("\\ ", " ?")
        for match in _standing_alone(rf"{form}\b").finditer(text, span.end, end + len(value)):
            other = Span(*match.span(), span.type)
            is_other_number = _YEAR.fullmatch(match[0]) or is_quantity(text, other)
            if match.start() < end and not is_other_number:
                yield other
