"""Find personal data in records, by combining the rules, a tagger and the user's lists."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import pairwise, repeat
from typing import cast

from headwater.compute.protocols import Tagger
from headwater.curation.minimize.public_figures import mark_public_figures
from headwater.curation.minimize.rules.cues import answers, question_in
from headwater.curation.minimize.rules.dates import drop_word_problem_ages
from headwater.curation.minimize.rules.names import name_in_answer
from headwater.curation.minimize.rules.scanner import Scanner
from headwater.curation.minimize.spans import Findings, Phrases, Span, join, outside
from headwater.curation.minimize.tagging import Entities
from headwater.records.schema import PLACEHOLDER
from headwater.settings.minimize import DIRECT_TYPES, Minimize
from headwater.storage.cache import Cache, Owners

_NEVER_REPEATED = {"AGE", "DATE", "JOB_TITLE", "NATIONALITY", "URL", "RESERVED_IP"}
_MAX_REPEAT_CHARS = _MAX_ANSWER_CHARS = 200


class Detector:
    """Finds the spans of personal data in each text of a record."""

    def __init__(self, settings: Minimize, tagger: Tagger | None, cache: Cache) -> None:
        self.actions = settings.actions
        self._precedence = list(self.actions)
        self._changed = {name for name, action in self.actions.items() if action != "retain"}
        # Direct identifiers say whether a name is a private one, so they are always sought.
        self._finders = {}
        for all_types in (False, True):
            types = set(self.actions) if all_types else {*self._changed, *DIRECT_TYPES}
            entities = tagger and Entities(tagger, settings, types, cache)
            self._finders[all_types] = Scanner(types, settings), entities
        self._allowed = Phrases(dict.fromkeys(settings.allow, "ALLOWED"))

    def __call__(
        self, records: Mapping[str, Sequence[str]], all_types: bool = False
    ) -> dict[str, Findings | None]:
        """Return each record's findings: those that the policy changes, or all of them.

        A record's key is its row's id, followed by `#` and anything else if a model wrote the
        record. None means that the detector failed, and that the record is not safe.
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
                    by_text[text] = spans
            except Exception:
                by_text[text] = None

        def resolve(record: Sequence[str]) -> Findings | None:
            found = [by_text.get(text, []) for text in record]
            if None in found:
                return None
            both = zip(cast(Findings, found), _answers_in(record), strict=True)
            spans = [[*alone, *answered] for alone, answered in both]
            return self._resolve(record, spans, reported) if any(spans) else spans

        return {id_: resolve(record) for id_, record in records.items()}

    def _resolve(
        self, texts: Sequence[str], findings: Findings, reported: Container[str]
    ) -> Findings:
        """Resolve one record's raw spans into sorted findings that do not overlap."""
        findings = [
            self._without_exempt(text, spans) for text, spans in zip(texts, findings, strict=True)
        ]
        findings = drop_word_problem_ages(texts, mark_public_figures(texts, findings))
        findings = [[span for span in spans if span.type in reported] for spans in findings]
        # A value that was recognized by its context is also replaced where it has none.
        values = {
            value: span.type
            for text, spans in zip(texts, findings, strict=True)
            for span in spans
            for value in _repeatable_phrases(text[span.start : span.end], span.type)
        }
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


def _answers_in(texts: Sequence[str]) -> Findings:
    """Find the values that only the question in the text before them makes personal."""
    findings: Findings = [[] for _ in texts]
    for index, (before, text) in enumerate(pairwise(texts), start=1):
        if len(text) <= _MAX_ANSWER_CHARS and (question := question_in(before)):
            findings[index] += [*answers(question, text), *name_in_answer(question, text)]
    return findings


def _owners(records: Mapping[str, Sequence[str]]) -> Owners:
    owners: dict[str, list[str]] = defaultdict(list)
    for id_, texts in records.items():
        for text in texts:
            owners[text] += [] if "#" in id_ else [id_]
    return list(owners.values())


def _repeatable_phrases(value: str, type_: str) -> list[str]:
    """Return the phrases to look for elsewhere in the record: a value, and a name's parts."""
    if type_ in _NEVER_REPEATED or not 3 <= len(value) <= _MAX_REPEAT_CHARS:
        return []
    parts = [word for word in value.split() if len(word) > 2 and word[0].isupper()]
    return [value, *parts] if type_ == "PERSON" else [value]


def _is_repeat(text: str, span: Span, values: Mapping[str, str]) -> bool:
    """Return whether a match is the value again. Rose is no rose, and Mia is not MIA."""
    value = text[span.start : span.end]
    is_other_word = value.isalpha() and (value.islower() or (value.isupper() and len(value) == 3))
    return not is_other_word or value in values
