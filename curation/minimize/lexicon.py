"""Tell ordinary words from names, by a cased tagger's vocabulary and Faker's lists of names."""

import re
from collections.abc import Set
from functools import cache
from importlib import import_module

from faker.providers.person import en_US

from headwater.curation.minimize.rules.descriptors import NATIONALITIES

WORD = re.compile(r"(?<![\w'’])[^\W\d_](?:[^\W\d_]|[\u0300-\u036f])*+")
_ENDING = re.compile("(?:i?es|s|i?ed|ing|i?ly)$")
_CAPITALIZED_ANYWAY = (
    "monday tuesday wednesday thursday friday saturday sunday january february march july september"
    " october november december christmas halloween thanksgiving easter ok oh hm hmm haha lol wow"
    " lmao omg btw imo idk pls plz thx gonna wanna gotta imma dunno cos cuz luv tho ppl dont cant"
    " didnt doesnt isnt wasnt havent hasnt wont ive thats whats youre theyre best aadhaar"
    " shes hes youve sim dr mr mrs ms hi yeah yep tv us usa uk ai america europe google youtube"
)
# An English tagger takes other languages' greetings and commonest words for names.
_FOREIGN = (
    "guten tag morgen abend hallo bitte danke vielen dank viele liebe grüße gruß sehr geehrte damen"
    " herren ich mein meine mir nicht und ist das die der bestellung lieferung rechnung konto"
    " passwort telefon bonjour bonsoir salut merci cordialement je mon mes votre commande hola"
    " buenos buenas días tardes gracias saludos por favor quiero necesito pedido namaste mera meri"
    " mujhe naam nahi hai aaya kripya bahut jaldi karo bhai bhaiya kab kya abhi bhej"
)
NOBODY = set(" ".join([_CAPITALIZED_ANYWAY, _FOREIGN, *NATIONALITIES.values()]).split())
LOCALES = (
    "en_US", "en_GB", "en_IN", "en_KE", "en_NG", "es_ES", "fr_FR", "de_DE", "it_IT", "pt_BR",
    "nl_NL", "no_NO", "sv_SE", "pl_PL", "tr_TR",
)  # fmt: skip
_SHORT_FORMS = (  # which Faker's lists lack
    "will chase rob rich ray sue pat ed ted jeff greg steve dave mike matt nick tom tim jim joe sam"
    " dan ben liz kate jen meg becky vicky chris tony andy pete phil rusty sunny"
)


class Lexicon:
    """Answers questions about a word in lower case. Without a vocabulary, none is ordinary."""

    def __init__(self, vocabulary: Set[str]) -> None:
        self._known = vocabulary

    def __bool__(self) -> bool:
        return bool(self._known)

    def is_ordinary(self, word: str) -> bool:
        """Return whether the vocabulary has the word, or its stem, in lower case."""
        stem = _ENDING.sub("", word)
        stems = [stem, f"{stem}e", f"{stem}y"] if len(stem) > 3 else []
        return (len(word) == 1 and word.isascii()) or not self._known.isdisjoint([word, *stems])

    def may_be_a_name(self, word: str) -> bool:
        return word not in NOBODY and (is_listed(word) or not self.is_ordinary(word))

    def is_only_a_name(self, word: str) -> bool:
        return bool(self) and is_listed(word) and not self.is_ordinary(word)

    def is_rare_name(self, word: str) -> bool:
        """Return whether this is a given name that is too rare to be that of a town or a firm."""
        is_rare = len(word) > 3 and self._known.isdisjoint([word, word.title()])
        return bool(self) and is_rare and word in given_names()

    def recase(self, sentence: str, capitalize: bool) -> str:
        """Tone down words in capitals, and maybe capitalize likely names, for a cased tagger."""

        def recase(match: re.Match[str]) -> str:
            word, lower = match[0], match[0].lower()
            if word.isupper() and len(word) > 3 and word not in self._known:
                is_word = lower in self._known and lower not in given_names()
                cased = lower if is_word else word.title()
            elif capitalize and word == lower and len(word) > 2 and not self.is_ordinary(word):
                before = sentence[max(0, match.start() - 24) : match.start()].split()[-1:]
                is_name = word.title() in self._known or given_names() & {word, *before}
                cased = word.title() if is_name else word
            else:
                return word
            return cased if len(cased) == len(word) else word

        return WORD.sub(recase, sentence) if self else sentence


def is_listed(word: str) -> bool:
    return word in given_names() or word in surnames()


@cache
def given_names() -> frozenset[str]:
    providers = (import_module(f"faker.providers.person.{name}") for name in LOCALES)
    names = (name.lower() for module in providers for name in module.Provider.first_names)
    return frozenset([*names, *_SHORT_FORMS.split()])


@cache
def surnames() -> frozenset[str]:
    return frozenset(map(str.lower, en_US.Provider.last_names))
