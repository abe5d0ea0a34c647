"""Run the rules, and the user's own patterns, on the texts that can hold what they look for."""

from collections.abc import Collection, Iterator
from itertools import starmap
from typing import Any

import re2

from headwater.curation.minimize.rules.addresses import addresses, postcodes, unusual_addresses
from headwater.curation.minimize.rules.banking import cards, ibans
from headwater.curation.minimize.rules.contact import emails, phones
from headwater.curation.minimize.rules.dates import ages, birth_dates, dates
from headwater.curation.minimize.rules.descriptors import job_titles, nationalities
from headwater.curation.minimize.rules.identity import announced_ids, introductions, national_ids
from headwater.curation.minimize.rules.online import handles, ip_addresses, links
from headwater.curation.minimize.rules.rule import Rule
from headwater.curation.minimize.rules.secrets import keys, passwords
from headwater.curation.minimize.spans import Phrases, Span
from headwater.errors import InputError
from headwater.settings.minimize import Minimize

RULES = (
    *(keys, passwords, emails, phones, cards, ibans, national_ids, announced_ids, introductions),
    *(addresses, unusual_addresses, postcodes, ip_addresses, links, handles),
    *(birth_dates, ages, dates, job_titles, nationalities),
)


class Scanner:
    def __init__(self, types: Collection[str], settings: Minimize) -> None:
        rules = [*RULES, *starmap(_user_rule, settings.patterns.items())]
        if settings.deny:
            denied = Phrases(dict.fromkeys(settings.deny, "DENIED"))
            rules.append(Rule(("DENIED",), "", denied.find))
        self._rules = [rule for rule in rules if not set(rule.types).isdisjoint(types)]
        self._triggers = re2.Set.SearchSet(_options())
        for rule in self._rules:
            self._triggers.Add(rule.trigger)
        self._triggers.Compile()

    def __call__(self, text: str) -> list[Span]:
        """Return a text's findings, in no order. They may overlap."""
        if not (triggered := self._triggers.Match(text.encode(errors="replace"))):
            return []
        return [span for index in triggered for span in self._rules[index].find(text)]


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
