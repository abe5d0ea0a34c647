"""Find personal data in records: rules, a tagger and the user's lists, settled record by record."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import repeat
from typing import cast

from headwater.compute.protocols import Tagger
from headwater.curation.minimize.public_figures import mark_public_figures
from headwater.curation.minimize.rules.dates import without_puzzles
from headwater.curation.minimize.rules.scanner import Scanner
from headwater.curation.minimize.spans import PLACEHOLDER, Findings, Phrases, Span, join, outside
from headwater.curation.minimize.tagging import Entities
from headwater.settings.minimize import DIRECT_TYPES, Minimize
from headwater.storage.cache import Cache, Owners

_NEVER_ECHOED = {"AGE", "DATE", "JOB_TITLE", "NATIONALITY", "URL", "RESERVED_IP"}
_MAX_ECHO_CHARS = 200


class Detector:
    def __init__(self, settings: Minimize, tagger: Tagger | None, cache: Cache) -> None:
        self.actions = settings.actions
        self._precedence = list(self.actions)
        self._changed = {name for name, action in self.actions.items() if action != "retain"}
        # Direct identifiers say whether a name is a private one, so they are always sought.
        self._finders = {
            all_types: (
                Scanner(types, settings),
                tagger and Entities(tagger, settings, types, cache),
            )
            for all_types, types in [
                (False, {*self._changed, *DIRECT_TYPES}),
                (True, set(self.actions)),
            ]
        }
        self._allowed = Phrases(dict.fromkeys(settings.allow, "ALLOWED"))

    def __call__(
        self, records: Mapping[str, Sequence[str]], all_types: bool = False
    ) -> dict[str, Findings | None]:
        """What the policy would change, or everything, by the record's id.

        The id is a row's, followed by `#` and anything else where a model wrote the record.
        None says that the detector failed, and that the record is not safe.
        """
        scan, entities = self._finders[all_types]
        reported = self.actions if all_types else self._changed
        texts = list({text: None for own in records.values() for text in own})
        found: dict[str, list[Span] | None] = {}  # only the texts that hold something, or failed
        names: Iterable[Sequence[Span] | None]
        names = entities(texts, _owners(records)) if entities else repeat(())
        for text, tagged in zip(texts, names, strict=False):
            try:
                if tagged is None:
                    found[text] = None
                elif spans := [*scan(text), *tagged]:
                    found[text] = spans
            except Exception:
                found[text] = None

        def settle(own: Sequence[str]) -> Findings | None:
            if found.keys().isdisjoint(own):
                return [[] for _ in own]
            spans = [found.get(text, []) for text in own]
            return None if None in spans else self._settle(own, cast(Findings, spans), reported)

        return {id_: settle(own) for id_, own in records.items()}

    def _settle(self, texts: Sequence[str], found: Findings, reported: Container[str]) -> Findings:
        found = [self._clear(text, spans) for text, spans in zip(texts, found, strict=True)]
        found = without_puzzles(texts, mark_public_figures(texts, found))
        found = [[span for span in spans if span.type in reported] for spans in found]
        # A value that context gave away in one place is the same value where it stands bare.
        values = {
            value: span.type
            for text, spans in zip(texts, found, strict=True)
            for span in spans
            for value in _echoes(text[span.start : span.end], span.type)
        }
        echoes = Phrases(dict(sorted(values.items(), key=lambda item: item[1] in self._changed)))
        settled = []
        for text, spans in zip(texts, found, strict=True):
            again = (span for span in echoes.find(text) if _is_echo(text, span, values))
            spans = [
                *spans,
                *outside(self._clear(text, list(again)), join(spans, self._precedence), text),
            ]
            changed = join((s for s in spans if s.type in self._changed), self._precedence)
            retained = join((s for s in spans if s.type not in self._changed), self._precedence)
            settled.append(sorted([*changed, *outside(retained, changed, text)]))
        return settled

    def _clear(self, text: str, spans: list[Span]) -> list[Span]:
        """Without placeholders, and without whatever lies within an allowed phrase."""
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


def _echoes(value: str, type_: str) -> list[str]:
    if type_ in _NEVER_ECHOED or not 3 <= len(value) <= _MAX_ECHO_CHARS:
        return []
    parts = [word for word in value.split() if len(word) > 2 and word[0].isupper()]
    return [value, *parts] if type_ == "PERSON" else [value]


def _is_echo(text: str, span: Span, values: Mapping[str, str]) -> bool:
    """One word of a name must keep its capital: Rose is not every rose."""
    value = text[span.start : span.end]
    return not (value.isalpha() and value.islower()) or value in values
