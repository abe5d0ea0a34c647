"""Put to a tagger only the sentences that can hold a name, and translate its labels."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from importlib import import_module

from headwater.cache import Cache, Owners
from headwater.curation.minimize.rules.descriptors import NATIONALITIES
from headwater.curation.minimize.rules.rule import follows
from headwater.curation.minimize.spans import PLACEHOLDER, Span
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.language import Entity, Tagger
from headwater.progress import Progress
from headwater.settings.minimize import Minimize
from headwater.steps.code import code_version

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
_NAMED = {"PERSON", "PLACE", "ORGANIZATION", "NATIONALITY"}

# A full stop ends a sentence unless it follows an initial or an abbreviation such as "Mrs".
_SENTENCE_END = re.compile(
    r"\n|(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!Mrs|rof)[.!?][\"'”’)]?(?= )|[。！？]"
)
_WORD = re.compile(r"(?<![\w'’])[^\W\d_](?:[^\W\d_]|[\u0300-\u036f])*+")
_ENDING = re.compile("(?:i?es|s|i?ed|ing|i?ly)$")
_HONORIFIC_ANYWHERE = re.compile(r"\b(?:Mrs?|Ms|Miss|Dr|Prof)\.? ")
_HONORIFIC = re.compile(_HONORIFIC_ANYWHERE.pattern + "$")
_BEFORE_A_THING = re.compile(
    r"(?i)(?:\b(?:an?|the|some|recipes? for|make|cook|eat|during) |#\d+: )$"
)
_BULLET = re.compile(r"(?m)^ *(?:[-*•]|\d+[.)]) *$")
_SURE = 0.9  # the score that one unfamiliar word needs
_NOBODY = {
    *[
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
        "january",
        "february",
        "march",
        "july",
    ],
    *[
        "september",
        "october",
        "november",
        "december",
        "christmas",
        "halloween",
        "thanksgiving",
        "easter",
    ],
    *[
        "ok",
        "oh",
        "hm",
        "hmm",
        "haha",
        "lol",
        "wow",
        "yeah",
        "yep",
        "tv",
        "us",
        "usa",
        "uk",
        "ai",
        "america",
        "europe",
        "google",
        "youtube",
    ],
    *" ".join(NATIONALITIES.values()).split(),
}
_LOCALES = "en_US en_GB en_IN es_ES fr_FR de_DE it_IT pt_BR nl_NL sv_SE pl_PL tr_TR"
_CHUNK = 512  # texts between two writes to the cache
_REMEMBERED = 2**17  # sentences


class Entities:
    """A tagger's findings, cached by text. A text that makes it fail gives None."""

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
        self._recipe = digest(
            [code_version(__name__), tagger.identity, self._types, sorted(sought)]
        )
        self._seen: dict[str, list[Entity] | None] = {}

    def __call__(self, texts: Sequence[str], owners: Owners) -> list[list[Span] | None]:
        def compute(missing: list[str]) -> Iterator[tuple[str, bytes]]:
            progress = Progress(f"Looking for names in {len(missing):,} texts", len(missing))
            for start in range(0, len(missing), _CHUNK):
                chunk = missing[start : start + _CHUNK]
                for text, spans in zip(chunk, self._find(chunk), strict=True):
                    if spans is not None:
                        yield text, json.dumps(spans).encode()
                progress.advance(len(chunk))

        values = self._cache.fetch_some(self._recipe, texts, compute, owners)
        return [None if v is None else [Span(*span) for span in json.loads(v)] for v in values]

    def _find(self, texts: list[str]) -> Iterator[list[Span] | None]:
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
        sentences = [list(self._sentences(text)) for text in texts]
        self._tag(list({s: None for own in sentences for _, s in own if s not in self._seen}))
        for text, own in zip(texts, sentences, strict=True):
            if any(self._seen[sentence] is None for _, sentence in own):
                yield None
                continue
            scored = (
                (Span(at + entity.start, at + entity.end, self._types[entity.label]), entity.score)
                for at, sentence in own
                for entity in self._seen[sentence] or ()
            )
            yield [span for span, score in scored if self._is_credible(text, span, score)]

    def _is_credible(self, text: str, span: Span, score: float) -> bool:
        """A tagger takes any strange word for a person, such as a dish in a list."""
        if span.type == "IGNORE" or _is_code(text, span):
            return False
        if span.type != "PERSON" or not self._tagger.words or follows(_HONORIFIC, text, span.start):
            return True
        words = [word.lower() for word in _WORD.findall(text[span.start : span.end])]
        if words and words[0] in _given_names() and not self._is_ordinary(words[0]):
            return True
        if follows(_BEFORE_A_THING, text, span.start) or not any(map(self._may_be_a_person, words)):
            return False
        if len(words) > 1 and text[span.start].isupper():
            return score >= _SURE or all(self._may_be_a_person(w) for w in words if len(w) > 3)
        return score >= _SURE and not _is_list_item(text, span)

    def _tag(self, sentences: list[str]) -> None:
        """Halve a batch that fails, so that one bad text withholds no other."""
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
        """Each one's offset and its text, cased as a tagger expects and as long as it was."""
        start = 0
        for end in [*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]:
            sentence = text[start:end].lstrip()
            offset, start, sentence = end - len(sentence), end, sentence.rstrip()
            # A placeholder would draw the tagger's eye, and its neighbours with it.
            sentence = PLACEHOLDER.sub(lambda match: "it".ljust(len(match[0])), sentence)
            cased = self._recase(sentence)
            if sentence and (not self._names_only or self._may_hold_a_name(cased)):
                yield offset, cased

    def _may_hold_a_name(self, sentence: str) -> bool:
        words, known = _WORD.findall(sentence), self._tagger.words
        if not known:
            return bool(words)
        if words and self._is_ordinary(words[0].lower()) and words[0].lower() not in _given_names():
            words = words[1:]  # it has its capital because it opens the sentence
        capitalized = [word.lower() for word in words if word != "I" and not word.islower()]
        if self._people_only and not _HONORIFIC_ANYWHERE.search(sentence):
            return any(map(self._may_be_a_person, capitalized))
        return bool(capitalized)

    def _may_be_a_person(self, word: str) -> bool:
        if word in _given_names() or word in _surnames():
            return word not in _NOBODY
        return not (self._is_ordinary(word) or word in _NOBODY)

    def _is_ordinary(self, word: str) -> bool:
        """The vocabulary has it, or its stem, in lower case."""
        stem = _ENDING.sub("", word)
        stems = [stem, f"{stem}e", f"{stem}y"] if len(stem) > 3 else []
        return (len(word) == 1 and word.isascii()) or not self._tagger.words.isdisjoint(
            [word, *stems]
        )

    def _recase(self, sentence: str) -> str:
        """Taggers lean on capitals, which people leave out or shout in."""
        if not (known := self._tagger.words):
            return sentence
        careless = sentence[1:].replace("I", "").islower()

        def is_strange(word: str) -> bool:
            return len(word) > 2 and not self._is_ordinary(word)

        def recase(match: re.Match[str]) -> str:
            word, lower = match[0], match[0].lower()
            if word.isupper() and len(word) > 3 and word not in known:
                cased = lower if lower in known and lower not in _given_names() else word.title()
            elif careless and word == lower and word not in known and len(word) > 2:
                beside = _neighbours(sentence, *match.span())
                is_name = word in _given_names() or word.title() in known
                is_name |= is_strange(word) and any(map(is_strange, beside)) and sentence.islower()
                is_name |= is_strange(word) and not _given_names().isdisjoint(beside[:1])
                cased = word.title() if is_name else word
            else:
                return word
            return cased if len(cased) == len(word) else word

        return _WORD.sub(recase, sentence)


def _neighbours(text: str, start: int, end: int) -> list[str]:
    """The words one space away on either side."""
    before = re.findall(r"([^\W\d_]+) (?:\w\.? )?$", text[max(0, start - 24) : start])
    return before + re.findall(r"^ (?:\w\.? )?([^\W\d_]+)", text[end : end + 24])


@cache
def _given_names() -> frozenset[str]:
    providers = (import_module(f"faker.providers.person.{name}") for name in _LOCALES.split())
    return frozenset(name.lower() for module in providers for name in module.Provider.first_names)


@cache
def _surnames() -> frozenset[str]:
    return frozenset(
        map(str.lower, import_module("faker.providers.person.en_US").Provider.last_names)
    )


def _type_of(label: str, types: Sequence[str]) -> str:
    plain = re.sub(r"[\W_]", "", label).upper()
    for name in [*types, "IGNORE"]:
        if plain in (name.replace("_", ""), *_LABELS.get(name, "").split()):
            return name
    raise InputError(
        f"minimize.tagger has the label {label}, and Headwater does not know what it finds. Give it"
        f' a type, or IGNORE, in the settings: minimize.labels.{label} = "NATIONAL_ID".'
    )


def _is_list_item(text: str, span: Span) -> bool:
    return follows(_BULLET, text, span.start, 8)


def _is_code(text: str, span: Span) -> bool:
    """Part of an identifier, a call or an import, such as `Flask(` or `np.Tensor`."""
    before, after = text[max(0, span.start - 7) : span.start], text[span.end : span.end + 2]
    return " " not in text[span.start : span.end] and bool(
        re.search(r"(?:\b(?:import|class|def) |<)$", before) or re.match(r"\(|\.[a-z_]", after)
    )
