"""Run the rules, and the user's own patterns, on the texts that can hold what they look for."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import starmap
from typing import Any

import re2

from headwater.curation.minimize.rules import (
    addresses,
    banking,
    contact,
    dates,
    descriptors,
    identity,
    names,
    online,
    secrets,
    special_categories,
)
from headwater.curation.minimize.rules.cues import CUES
from headwater.curation.minimize.rules.rule import Rule
from headwater.curation.minimize.spans import Phrases, Span
from headwater.errors import InputError
from headwater.settings.minimize import Minimize

_MODULES = (
    addresses, banking, contact, dates, descriptors, identity, names, online, secrets,
    special_categories,
)  # fmt: skip
RULES = (
    *(value for module in _MODULES for value in vars(module).values() if isinstance(value, Rule)),
    *(cue.rule for cue in CUES),
)
# Invisible characters, full-width forms, other scripts' digits, and odd hyphens and spaces.
_DISGUISED = re.compile(
    r"[\u00ad\u200b-\u200f\u2060\ufeff\uff01-\uff5e\u2010-\u2012\u2007\u202f\u3000]|(?![0-9])\d"
)


class Scanner:
    def __init__(self, types: Collection[str], settings: Minimize) -> None:
        rules = [*RULES, *starmap(_user_rule, settings.patterns.items())]
        if settings.deny:
            denied = Phrases(dict.fromkeys(map(undisguised, settings.deny), "DENIED"))
            rules.append(Rule(("DENIED",), "", denied.find))
        self._rules = [rule for rule in rules if not set(rule.types).isdisjoint(types)]
        self._triggers = re2.Set.SearchSet(_options())
        for rule in self._rules:
            self._triggers.Add(rule.trigger)
        self._triggers.Compile()

    def __call__(self, text: str) -> list[Span]:
        """Return a text's findings, in no order. They may overlap."""
        if text.isascii() or not _DISGUISED.search(text):
            return self._scan(text)
        plain = undisguised(text)
        origins = [
            i for i, character in enumerate(text) if character.isascii() or _plain(character)
        ]
        return [Span(origins[s.start], origins[s.end - 1] + 1, s.type) for s in self._scan(plain)]

    def _scan(self, text: str) -> list[Span]:
        if not (triggered := self._triggers.Match(text.encode(errors="replace"))):
            return []
        return [span for index in triggered for span in self._rules[index].find(text)]


def undisguised(text: str) -> str:
    return _DISGUISED.sub(lambda match: _plain(match[0]), text)


def _plain(character: str) -> str:
    """Return the one character that a disguised one stands for, or none if it is invisible."""
    if not _DISGUISED.match(character):
        return character
    if character.isdecimal():
        return str(int(character))
    category = unicodedata.category(character)
    return {"Cf": "", "Pd": "-"}.get(category, unicodedata.normalize("NFKC", character))


def _user_rule(name: str, pattern: str) -> Rule:
    """Make a rule from the user's pattern. RE2 never backtracks, so it cannot stall a run."""
    try:
        compiled = re2.compile(pattern, _options())
    except re2.error:
        raise InputError(
            f"minimize.patterns.{name} is not a valid RE2 pattern. Check its brackets, and write it"
            " without look-arounds or back-references."
        ) from None

    def find(text: str) -> Iterator[Span]:
        spans = (match.span(min(compiled.groups, 1)) for match in compiled.finditer(text))
        return (Span(start, end, name) for start, end in spans if end > start)

    return Rule((name,), pattern, find)


def _options() -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 2**28
    return options
