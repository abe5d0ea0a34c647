"""Run taggers on the sentences that can hold a name, and map their labels to types.

The first tagger reads all of those. A later one reads only those in which a likely name is left.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial

from headwater.compute.protocols import Entity, Tagger
from headwater.curation.minimize import people
from headwater.curation.minimize.lexicon import Lexicon
from headwater.curation.minimize.people import UNSURE, Sentence, is_informal
from headwater.curation.minimize.spans import Span, join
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
_CACHE_VERSION = 3  # raise it when the same tagger would give other spans
_NAMED = {"PERSON", "PLACE", "ORGANIZATION", "NATIONALITY"}

# A full stop ends a sentence unless it follows an initial or an abbreviation such as "Mrs".
_SENTENCE_END = re.compile(
    r"\n|(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!Mrs|rof)[.!?][\"'”’)]?(?= )|[。！？]"
)
_CONTEXT = 32  # characters on either side of a word that a later tagger reads
_CHUNK = 512  # texts between two writes to the cache
_REMEMBERED = 2**17  # sentences


class Entities:
    """Finds named entities, cached by text. A text that makes a tagger fail gives None."""

    def __init__(
        self, taggers: Sequence[Tagger], settings: Minimize, wanted: Collection[str], cache: Cache
    ) -> None:
        self._taggers, self._cache = taggers, cache
        self._types = {
            label: settings.labels.get(label) or _type_of(label, [*settings.actions])
            for tagger in taggers
            for label in tagger.labels
        }
        sought = set(self._types.values()) & {*wanted, "PERSON"}
        # A model that also finds numbers and passwords must see sentences without capitals.
        self._names_only, self._people_only = sought <= _NAMED, sought == {"PERSON"}
        identities = [tagger.identity for tagger in taggers]
        self._cache_key = digest([_CACHE_VERSION, identities, self._types, sorted(sought)])
        self._seen: dict[Sentence, list[Span] | None] = {}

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
        return {k: v for k, v in vars(self).items() if k != "lexicon"} | {"_seen": {}}

    def _find(self, texts: list[str]) -> Iterator[list[Span] | None]:
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
        sentences = [list(_sentences(text)) for text in texts]
        unseen = (s for in_text in sentences for _, s in in_text if s not in self._seen)
        self._seen |= self._read(list(dict.fromkeys(unseen)))
        for in_text in sentences:
            if any(self._seen[sentence] is None for _, sentence in in_text):
                yield None
                continue
            yield [
                Span(offset + span.start, offset + span.end, span.type)
                for offset, sentence in in_text
                for span in self._seen[sentence] or ()
            ]

    def _read(self, sentences: list[Sentence]) -> dict[Sentence, list[Span] | None]:
        lexicon, (first, *others) = self.lexicon, self._taggers
        found: dict[Sentence, list[Span]] = {sentence: [] for sentence in sentences}
        failed: set[Sentence] = set()

        def read(tagger: Tagger, excerpts: Sequence[tuple[Sentence, int, str]]) -> None:
            tagged = _tag(tagger, list(dict.fromkeys(excerpt for _, _, excerpt in excerpts)))
            for sentence, offset, excerpt in excerpts:
                if (entities := tagged[excerpt]) is None:
                    failed.add(sentence)
                known = found[sentence]
                known += list(self._credible(sentence, offset, entities or (), known))

        def doubts(sentence: Sentence) -> list[Span]:
            return people.doubts(sentence, found[sentence], lexicon)

        recased = ((s, 0, lexicon.recase(s.text, s.is_informal and not others)) for s in sentences)
        read(first, [excerpt for excerpt in recased if self._is_worth_reading(excerpt[2])])
        for tagger in others:
            read(tagger, [(s, *around) for s in sentences for around in _around(s.text, doubts(s))])
        for sentence in sentences:
            text = sentence.text
            plain = (w for w in doubts(sentence) if people.is_plainly_a_name(text, w, lexicon))
            found[sentence] += [people.whole_name(text, word, lexicon) for word in plain]
        sure = {s: [span for span in spans if span.type != UNSURE] for s, spans in found.items()}
        return {sentence: None if sentence in failed else sure[sentence] for sentence in sentences}

    def _is_worth_reading(self, sentence: str) -> bool:
        return not self._names_only or people.may_hold_a_name(
            sentence, self.lexicon, self._people_only
        )

    def _credible(
        self, sentence: Sentence, offset: int, entities: Iterable[Entity], found: Sequence[Span]
    ) -> Iterator[Span]:
        """Yield the spans of an excerpt's entities, given what earlier taggers `found`."""
        unsure = [span for span in found if span.type == UNSURE]
        for entity in entities:
            span = Span(offset + entity.start, offset + entity.end, self._types[entity.label])
            is_seconded = any(span.start < other.end and other.start < span.end for other in unsure)
            if _is_code(sentence.text, span):
                continue
            if people.is_person(sentence, span, entity.score, is_seconded, self.lexicon):
                yield people.whole_name(sentence.text, span, self.lexicon)
            elif span.type != "IGNORE":
                yield span._replace(type=UNSURE) if span.type == "PERSON" else span

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._taggers[0].words)


def _tag(tagger: Tagger, sentences: list[str]) -> dict[str, list[Entity] | None]:
    """Tag sentences. A batch that fails is halved, so that one bad text withholds no other."""
    try:
        return dict(zip(sentences, tagger(sentences), strict=True)) if sentences else {}
    except InputError:
        raise
    except Exception:
        if len(sentences) == 1:
            return {sentences[0]: None}
        return _tag(tagger, sentences[::2]) | _tag(tagger, sentences[1::2])


def _sentences(text: str) -> Iterator[tuple[int, Sentence]]:
    """Yield each sentence with its offset."""
    start, informal = 0, is_informal(text)
    for end in [*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]:
        sentence = text[start:end].lstrip()
        offset, start, sentence = end - len(sentence), end, sentence.rstrip()
        if sentence:
            # A placeholder would be tagged as a name, along with the words beside it.
            sentence = PLACEHOLDER.sub(lambda match: "it".ljust(len(match[0])), sentence)
            yield offset, Sentence(sentence, informal)


def _around(sentence: str, words: Sequence[Span]) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of excerpts that hold these words, with some on either side."""
    excerpts = []
    for word in words:
        start = sentence.rfind(" ", 0, max(0, word.start - _CONTEXT)) + 1
        end = sentence.find(" ", word.end + _CONTEXT)
        excerpts.append(Span(start, len(sentence) if end < 0 else end, ""))
    return ((span.start, sentence[span.start : span.end]) for span in join(excerpts, [""]))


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
