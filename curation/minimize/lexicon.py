"""Decide which words can be names, from a tagger's vocabulary and Faker's lists of names."""

import re
from collections.abc import Set
from functools import cache
from importlib import import_module

from faker.providers.person import en_US

from headwater.curation.minimize.rules.dates import RELATIVES
from headwater.curation.minimize.rules.descriptors import NATIONALITIES
from headwater.curation.minimize.rules.rule import follows
from headwater.curation.minimize.spans import Span

_WORD = re.compile(r"(?<![\w'’])[^\W\d_](?:[^\W\d_]|[\u0300-\u036f])*+")
_ENDING = re.compile("(?:i?es|s|i?ed|ing|i?ly)$")
_ANNOUNCEMENT = re.compile(
    rf"\b(?:(?:Mrs?|Ms|Miss|Dr|Prof)\.?|I['’]m|I am|Dear|named|Regards,|[Mm]y {RELATIVES}) "
)
_A_RELATIVE = re.compile(rf"(?i)\bmy {RELATIVES} $")
_ANNOUNCED = re.compile(_ANNOUNCEMENT.pattern + "$")
_BEFORE_A_THING = re.compile(
    r"(?i)(?:\b(?:an?|the|some|recipes? for|make|cook|eat|during|how to) |#\d+: )$"
)
_AFTER_A_SURNAME = re.compile(r" (?:family|household|residence|account|case|file|order|booking)\b")
_ARTICLE = re.compile(r"(?i)\b(?:the|an?|pa(?:y|id) (?:with|by|via)) $")
_WHO = re.compile(r" (?:who|that|I|you|we|from|in|at)\b")
_SOFTWARE = {"alexa", "siri", "cortana", "claude", "gemini", "jenkins", "kafka", "django"}
_BULLET = re.compile(r"(?m)^ *(?:[-*•]|\d+[.)]) *$")
_MIN_SCORE = 0.9  # the score that one unfamiliar word needs
_CAPITALIZED_ANYWAY = (
    "monday tuesday wednesday thursday friday saturday sunday january february march july september"
    " october november december christmas halloween thanksgiving easter ok oh hm hmm haha lol wow"
    " yeah yep tv us usa uk ai america europe google youtube"
)
# An English tagger takes other languages' greetings and commonest words for names.
_FOREIGN = (
    "guten tag morgen abend hallo bitte danke vielen dank viele liebe grüße gruß sehr geehrte damen"
    " herren ich mein meine mir nicht und ist das die der bestellung lieferung rechnung konto"
    " passwort telefon bonjour bonsoir salut merci cordialement je mon mes votre commande hola"
    " buenos buenas días tardes gracias saludos por favor quiero necesito pedido namaste mera meri"
    " mujhe naam nahi hai aaya kripya bahut jaldi karo bhai kab kya abhi bhej"
)
_NOBODY = set(" ".join([_CAPITALIZED_ANYWAY, _FOREIGN, *NATIONALITIES.values()]).split())
_LOCALES = "en_US en_GB en_IN es_ES fr_FR de_DE it_IT pt_BR nl_NL sv_SE pl_PL tr_TR"


class Lexicon:
    def __init__(self, known: Set[str]) -> None:
        """Take the tagger's vocabulary. If that is empty, nothing is ruled out or recased."""
        self._known = known

    def may_hold_a_name(self, sentence: str, people_only: bool) -> bool:
        words = _WORD.findall(sentence)
        if not self._known or not words:
            return bool(words)
        if self._is_ordinary(first := words[0].lower()) and first not in _given_names():
            words = words[1:]  # it has its capital because it opens the sentence
        capitalized = [word.lower() for word in words if word != "I" and not word.islower()]
        if people_only and not _ANNOUNCEMENT.search(sentence):
            return any(map(self._may_be_a_person, capitalized))
        return bool(capitalized)

    def recase(self, sentence: str) -> str:
        """Restore usual capitals, which taggers rely on, without moving any offset."""
        known, all_lower = self._known, sentence.islower()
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
                is_name |= is_strange(word) and any(map(is_strange, beside)) and all_lower
                is_name |= is_strange(word) and not _given_names().isdisjoint(beside[:1])
                is_name |= is_strange(word) and follows(_A_RELATIVE, sentence, match.start())
                cased = word.title() if is_name else word
            else:
                return word
            return cased if len(cased) == len(word) else word

        return _WORD.sub(recase, sentence) if known else sentence

    def is_person(self, text: str, span: Span, score: float) -> bool:
        """Return whether a span names a person. Taggers confuse people with dishes and firms."""
        words = [word.lower() for word in _WORD.findall(text[span.start : span.end])]
        has_given_name = bool(words) and words[0] in _given_names()
        announced = follows(_ANNOUNCED, text, span.start)
        if self._known and _NOBODY.issuperset(words):
            return False
        if span.type != "PERSON":
            return span.type in ("ORGANIZATION", "PLACE") and announced and has_given_name
        if not self._known or announced or _AFTER_A_SURNAME.match(text, span.end):
            return True
        is_thing = follows(_ARTICLE, text, span.start) and not _WHO.match(text, span.end)
        if (is_thing and len(words) == 1) or _SOFTWARE.issuperset(
            words
        ):  # as in "the Billy bookcase"
            return False
        if has_given_name and not self._is_ordinary(words[0]):
            return True
        if follows(_BEFORE_A_THING, text, span.start) or not any(map(self._may_be_a_person, words)):
            return False
        if len(words) > 1 and text[span.start].isupper():
            return score >= _MIN_SCORE or all(self._may_be_a_person(w) for w in words if len(w) > 3)
        return score >= _MIN_SCORE and not follows(_BULLET, text, span.start, 8)

    def _may_be_a_person(self, word: str) -> bool:
        listed = word in _given_names() or word in _surnames()
        return word not in _NOBODY and (listed or not self._is_ordinary(word))

    def _is_ordinary(self, word: str) -> bool:
        """Return whether the vocabulary has the word, or its stem, in lower case."""
        stem = _ENDING.sub("", word)
        stems = [stem, f"{stem}e", f"{stem}y"] if len(stem) > 3 else []
        return (len(word) == 1 and word.isascii()) or not self._known.isdisjoint([word, *stems])


def _neighbours(text: str, start: int, end: int) -> list[str]:
    """Return the words one space away on either side."""
    before = re.findall(r"([^\W\d_]+) (?:\w\.? )?$", text[max(0, start - 24) : start])
    return before + re.findall(r"^ (?:\w\.? )?([^\W\d_]+)", text[end : end + 24])


@cache
def _given_names() -> frozenset[str]:
    providers = (import_module(f"faker.providers.person.{name}") for name in _LOCALES.split())
    return frozenset(name.lower() for module in providers for name in module.Provider.first_names)


@cache
def _surnames() -> frozenset[str]:
    return frozenset(map(str.lower, en_US.Provider.last_names))
