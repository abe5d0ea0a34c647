"""Find personal data in records, by combining the rules, the taggers and the user's lists."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import cast

from headwater.compute.protocols import Tagger
from headwater.curation.minimize.languages import unread_language
from headwater.curation.minimize.public_figures import mark_public_figures
from headwater.curation.minimize.rules.answers import answers_in
from headwater.curation.minimize.rules.cue import others_like
from headwater.curation.minimize.rules.dates import drop_word_problem_ages
from headwater.curation.minimize.rules.numbers import is_quantity
from headwater.curation.minimize.rules.scanner import Scanner
from headwater.curation.minimize.spans import Findings, Phrases, Span, join, outside
from headwater.curation.minimize.tagging import Entities
from headwater.records.schema import PLACEHOLDER
from headwater.settings.minimize import DIRECT_TYPES, Minimize
from headwater.storage.cache import Cache, Owners

_NEVER_REPEATED = {"AGE", "DATE", "JOB_TITLE", "NATIONALITY", "URL", "RESERVED_IP"}
_MAX_REPEAT_CHARS = 200


class Detector:
    """Finds the spans of personal data in each text of a record."""

    def __init__(self, settings: Minimize, taggers: Sequence[Tagger], cache: Cache) -> None:
        self.actions = settings.actions
        self._precedence = list(self.actions)
        self._changed = {name for name, action in self.actions.items() if action != "retain"}
        # Direct identifiers say whether a name is a private one, so they are always sought.
        self._finders = {}
        for all_types in (False, True):
            types = set(self.actions) if all_types else {*self._changed, *DIRECT_TYPES}
            entities = Entities(taggers, settings, types, cache) if taggers else None
            self._finders[all_types] = Scanner(types, settings), entities
        self._entities, self._languages = entities, settings.languages
        self._allowed = Phrases(dict.fromkeys(settings.allow, "ALLOWED"))

    def __call__(
        self,
        records: Mapping[str, Sequence[str]],
        all_types: bool = False,
        known: Mapping[str, Sequence[str]] | None = None,
    ) -> dict[str, Findings | None]:
        """Return each record's findings: those that the policy changes, or all of them.

        A record's key is its row's id, followed by `#` and anything else if a model wrote the
        record. `known` has the ids, names and emails of its people, from its other fields. None
        means that the detector failed, and that the record is not safe.
        """
        scan, entities = self._finders[all_types]
        reported = self.actions if all_types else self._changed
        texts = list({text: None for record in records.values() for text in record})
        by_text: dict[str, list[Span] | None] = {}  # only texts with a finding or a failure
        names: Iterable[Sequence[Span] | None]
        names = entities(texts, _owners(records)) if entities else repeat(())
        for text, tagged in zip(texts, names, strict=False):
            try:
                if tagged is None:
                    by_text[text] = None
                elif spans := [*scan(text), *tagged]:
                    by_text[text] = [
                        *spans,
                        *(s for span in spans for s in others_like(text, span)),
                    ]
            except Exception:
                by_text[text] = None

        def resolve(record: Sequence[str], identifiers: Sequence[str]) -> Findings | None:
            found = [by_text.get(text, []) for text in record]
            if None in found:
                return None
            alone, answered = cast(Findings, found), answers_in(record)
            for value in identifiers:
                for text, spans in zip(record, answered, strict=True):
                    spans += self._mentions(text, value)
            if not any(alone) and not any(answered):
                return alone
            return self._resolve(record, alone, answered, reported)

        known = known or {}
        return {id_: resolve(record, known.get(id_, ())) for id_, record in records.items()}

    def unread_language(self, texts: Sequence[str]) -> str | None:
        """Return the language of a sentence that the taggers cannot read, if there is one."""
        if not self._entities:
            return None
        return unread_language(texts, self._languages, self._entities.lexicon)

    def is_plain(self, word: str) -> bool:
        """Return whether a word in lower case is known to be no name."""
        return self._entities is not None and not self._entities.lexicon.may_be_a_name(word)

    def _mentions(self, text: str, identifier: str) -> Iterator[Span]:
        """Find a person's own identifier. A name that is also a word needs its capital."""
        is_name = not re.search(r"[\d_.@]", identifier)
        type_ = "PERSON" if is_name else "EMAIL" if "@" in identifier[1:] else "HANDLE"
        for span in Phrases({identifier: type_}).find(text):
            value = text[span.start : span.end]
            is_word = (
                value.islower() and self._entities and self._entities.lexicon.is_ordinary(value)
            )
            if (
                not is_word
                and not is_quantity(text, span)
                and text[span.start - 1 : span.start] != "$"
            ):
                yield span

    def _resolve(
        self, texts: Sequence[str], alone: Findings, answered: Findings, reported: Container[str]
    ) -> Findings:
        """Resolve one record's raw spans into sorted findings that do not overlap."""
        alone = list(map(self._without_exempt, texts, alone))
        alone = drop_word_problem_ages(texts, mark_public_figures(texts, alone))
        findings = [
            [span for span in [*spans, *self._without_exempt(text, more)] if span.type in reported]
            for text, spans, more in zip(texts, alone, answered, strict=True)
        ]
        # A value that was recognized by its context is also replaced where it has none.
        values = {
            value: span.type
            for text, spans in zip(texts, findings, strict=True)
            for span in spans
            for value in _repeatable_phrases(text[span.start : span.end], span.type)
        }
        if self._entities:
            names = [value for value, type_ in values.items() if type_ == "PERSON"]
            is_name = self._entities.lexicon.is_only_a_name
            values |= {name.lower(): "PERSON" for name in names if is_name(name.lower())}
        phrases = Phrases(dict(sorted(values.items(), key=lambda item: item[1] in self._changed)))
        resolved = []
        for text, spans in zip(texts, findings, strict=True):
            matches = (span for span in phrases.find(text) if _is_repeat(text, span, values))
            repeats = self._without_exempt(text, list(matches))
            # One that reaches beyond a finding is taken whole, as an id that spells a name is.
            known = join(spans, self._precedence)
            spans = [*spans, *(r for r in repeats if any(outside([r], known, text)))]
            changed = join((s for s in spans if s.type in self._changed), self._precedence)
            retained = join((s for s in spans if s.type not in self._changed), self._precedence)
            resolved.append(sorted([*changed, *outside(retained, changed, text)]))
        return resolved

    def _without_exempt(self, text: str, spans: list[Span]) -> list[Span]:
        """Drop placeholders from the spans, and whatever lies within an allowed phrase."""
        if not spans:
            return spans
        allowed = list(self._allowed.find(text))
        placeholders = [Span(*match.span(), "") for match in PLACEHOLDER.finditer(text)]
        kept = (s for s in spans if s.type == "DENIED" or any(outside([s], allowed, text)))
        return list(outside(kept, placeholders, text))


def _owners(records: Mapping[str, Sequence[str]]) -> Owners:
    owners: dict[str, list[str]] = defaultdict(list)
    for id_, texts in records.items():
        for text in texts:
            owners[text] += [] if "#" in id_ else [id_]
    return list(owners.values())


def _repeatable_phrases(value: str, type_: str) -> list[str]:
    """Return the phrases to look for elsewhere in the record: a value, and its other forms."""
    if type_ in _NEVER_REPEATED or not 3 <= len(value) <= _MAX_REPEAT_CHARS:
        return []
    if type_ == "PERSON":
        return [value, *(word.title() for word in value.split() if len(word) > 2)]
    is_spaced_number = re.fullmatch(r"[\d ()+.-]{7,}", value)
    return [value, re.sub(r"\D", "", value)] if is_spaced_number else [value]


def _is_repeat(text: str, span: Span, values: Mapping[str, str]) -> bool:
    """Return whether a match is the value again. Rose is no rose, and Mia is not MIA."""
    value = text[span.start : span.end]
    is_other_word = value.isalpha() and (value.islower() or (value.isupper() and len(value) == 3))
    return not is_other_word or value in values
