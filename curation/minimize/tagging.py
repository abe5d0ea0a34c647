"""Run a tagger on the sentences that can hold a name, and map its labels to types."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial

from headwater.compute.protocols import Entity, Tagger
from headwater.curation.minimize.lexicon import Lexicon
from headwater.curation.minimize.spans import Span
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.progress import Progress
from headwater.records.schema import PLACEHOLDER
from headwater.settings.minimize import Minimize
from headwater.storage.cache import Cache, Owners

# The labels of CoNLL, OntoNotes and the common personal-data sets, without their underscores.
_LABELS = {
    "PERSON": "PER NAME FIRSTNAME MIDDLENAME LASTNAME GIVENNAME SURNAME PATIENT STAFF",
    "PLACE": "LOC LOCATION GPE FAC CITY STATE COUNTY COUNTRY",
    "ORGANIZATION": "ORG ORGANISATION COMPANY COMPANYNAME CORPORATION GROUP HOSP",
    "NATIONALITY": "NORP NRP",
    "ADDRESS": "STREET STREETADDRESS BUILDINGNUM BUILDINGNUMBER SECONDARYADDRESS",
    "POSTCODE": "ZIPCODE",
    "PHONE": "PHONENUMBER TELEPHONENUM TEL",
    "EMAIL": "EMAILADDRESS",
    "CARD": "CREDITCARD CREDITCARDNUMBER",
    "NATIONAL_ID": "SSN SOCIALNUM TAXNUM IDCARDNUM DRIVERLICENSENUM PASSPORTNUM",
    "BIRTH_DATE": "DOB DATEOFBIRTH",
    "HANDLE": "USERNAME",
    "SECRET": "PASSWORD",
    "JOB_TITLE": "JOBTITLE TITLE",
    "IGNORE": "MISC CARDINAL ORDINAL QUANTITY PERCENT MONEY TIME EVENT LANGUAGE LAW PRODUCT"
    " WORKOFART",
}
_CACHE_VERSION = 2  # raise it when the same tagger would give other spans
_NAMED = {"PERSON", "PLACE", "ORGANIZATION", "NATIONALITY"}

# A full stop ends a sentence unless it follows an initial or an abbreviation such as "Mrs".
_SENTENCE_END = re.compile(
    r"\n|(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!Mrs|rof)[.!?][\"'”’)]?(?= )|[。！？]"
)
# A tagger may take a sentence's first word for part of the full name that follows it.
_LEAD_IN = re.compile(r"(?:Ask|Call|Contact|Dear|Email|Hello|Hi|Meet|Tell|Text|Thanks?) (?=\S+ \S)")
_POSSESSIVE = re.compile(r"(?<=\w)['’]s$")
_CHUNK = 512  # texts between two writes to the cache
_REMEMBERED = 2**17  # sentences


class Entities:
    """Finds named entities with a tagger, cached by text. A text that makes it fail gives None."""

    def __init__(
        self, tagger: Tagger, settings: Minimize, wanted: Collection[str], cache: Cache
    ) -> None:
        self._tagger, self._cache = tagger, cache
        self._types = {
            label: settings.labels.get(label) or _type_of(label, [*settings.actions])
            for label in tagger.labels
        }
        sought = set(self._types.values()) & {*wanted, "PERSON"}
        # A model that also finds numbers and passwords must see sentences without capitals.
        self._names_only, self._people_only = sought <= _NAMED, sought == {"PERSON"}
        self._cache_key = digest([_CACHE_VERSION, tagger.identity, self._types, sorted(sought)])
        self._seen: dict[str, list[Entity] | None] = {}

    def __call__(self, texts: Sequence[str], owners: Owners) -> list[list[Span] | None]:
        compute = partial(self._cache.spread, self._compute)
        values = self._cache.fetch_some(self._cache_key, texts, compute, owners)
        return [None if v is None else [Span(*span) for span in json.loads(v)] for v in values]

    def _compute(self, missing: list[str]) -> Iterator[tuple[str, bytes]]:
        progress = Progress(f"Looking for names in {len(missing):,} texts", len(missing))
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            for text, spans in zip(chunk, self._find(chunk), strict=True):
                if spans is not None:
                    yield text, json.dumps(spans).encode()
            progress.advance(len(chunk))

    def __getstate__(self) -> dict[str, object]:
        """Leave the lexicon and the remembered sentences out of what is sent to a worker."""
        return {k: v for k, v in vars(self).items() if k != "_lexicon"} | {"_seen": {}}

    def _find(self, texts: list[str]) -> Iterator[list[Span] | None]:
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
        sentences = [list(self._sentences(text)) for text in texts]
        unseen = (s for in_text in sentences for _, s in in_text if s not in self._seen)
        self._tag(list(dict.fromkeys(unseen)))
        for text, in_text in zip(texts, sentences, strict=True):
            if any(self._seen[sentence] is None for _, sentence in in_text):
                yield None
                continue
            scored = (
                (Span(i + entity.start, i + entity.end, self._types[entity.label]), entity.score)
                for i, sentence in in_text
                for entity in self._seen[sentence] or ()
            )
            yield list(self._credible(text, scored))

    def _credible(self, text: str, scored: Iterable[tuple[Span, float]]) -> Iterator[Span]:
        for span, score in scored:
            if not _is_code(text, span):
                if self._lexicon.is_person(text, span, score):
                    lead_in = _LEAD_IN.match(text, span.start, span.end)
                    possessive = _POSSESSIVE.search(text, span.start, span.end)
                    start = lead_in.end() if lead_in else span.start
                    yield Span(start, possessive.start() if possessive else span.end, "PERSON")
                elif span.type not in ("PERSON", "IGNORE"):
                    yield span

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._tagger.words)

    def _tag(self, sentences: list[str]) -> None:
        """Tag sentences. A batch that fails is halved, so that one bad text withholds no other."""
        try:
            if sentences:
                self._seen.update(zip(sentences, self._tagger(sentences), strict=True))
        except InputError:
            raise
        except Exception:
            if len(sentences) == 1:
                self._seen[sentences[0]] = None
            else:
                self._tag(sentences[::2])
                self._tag(sentences[1::2])

    def _sentences(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield each sentence's offset and its recased text, which keeps its length."""
        start = 0
        for end in [*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]:
            sentence = text[start:end].lstrip()
            offset, start, sentence = end - len(sentence), end, sentence.rstrip()
            # A placeholder would be tagged as a name, along with the words beside it.
            sentence = PLACEHOLDER.sub(lambda match: "it".ljust(len(match[0])), sentence)
            cased = self._lexicon.recase(sentence)
            wanted = not self._names_only or self._lexicon.may_hold_a_name(cased, self._people_only)
            if sentence and wanted:
                yield offset, cased


def _type_of(label: str, types: Sequence[str]) -> str:
    plain = re.sub(r"[\W_]", "", label).upper()
    for name in [*types, "IGNORE"]:
        if plain in (name.replace("_", ""), *_LABELS.get(name, "").split()):
            return name
    raise InputError(
        f"minimize.tagger has the label {label}, and Headwater does not know what it finds. Give it"
        f' a type, or IGNORE, in the settings: minimize.labels.{label} = "NATIONAL_ID".'
    )


def _is_code(text: str, span: Span) -> bool:
    """Return whether a span is part of code or a formula, as in `np.Tensor` or `$AB$`."""
    before, after = text[max(0, span.start - 7) : span.start], text[span.end : span.end + 2]
    return " " not in text[span.start : span.end] and bool(
        re.search(r"(?:\b(?:import|class|def) |[<$])$", before) or re.match(r"\(|\.[a-z_]", after)
    )
