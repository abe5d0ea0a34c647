"""Draw one word of a name, in the script and the case of the word that it replaces."""

import unicodedata
from functools import cache
from importlib import import_module
from random import Random
from typing import Any

from headwater.curation.minimize.lexicon import LOCALES

_BY_SCRIPT = {
    "ARABIC": "ar_AA", "CJK": "zh_CN", "CYRILLIC": "ru_RU", "DEVANAGARI": "hi_IN", "GREEK": "el_GR",
    "HANGUL": "ko_KR", "HEBREW": "he_IL", "THAI": "th_TH",
}  # fmt: skip


def draw_name(word: str, is_surname: bool, random: Random) -> str:
    """Draw a name. A well-known given name keeps its gender, so that pronouns still fit."""
    locale = _BY_SCRIPT.get(unicodedata.name(word[0], "").partition(" ")[0], "en_US")
    if locale in ("zh_CN", "ko_KR"):
        return "".join(
            random.choice(_names(locale, kind)) for kind in ("last_names", "first_names")
        )
    kinds = [kind for kind in ("first_names_female", "first_names_male") if _is_listed(word, kind)]
    kind = "last_names" if is_surname else kinds[0] if len(kinds) == 1 else "first_names"
    return random.choice(_names(locale, kind))


def is_known_surname(word: str) -> bool:
    common = _provider("en_US")
    return word.title() in common.last_names and word.title() not in common.first_names


def cased_like(original: str, word: str) -> str:
    if original.islower():
        return word.lower()
    return word.upper() if original.isupper() else word.title()


def _is_listed(word: str, kind: str) -> bool:
    return word.title() in _listed(kind)


@cache
def _listed(kind: str) -> set[str]:
    return {name for locale in LOCALES for name in getattr(_provider(locale), kind, ())}


@cache
def _names(locale: str, kind: str) -> list[str]:
    return sorted({name for name in getattr(_provider(locale), kind) if " " not in name})


def _provider(locale: str) -> Any:
    return import_module(f"faker.providers.person.{locale}").Provider
