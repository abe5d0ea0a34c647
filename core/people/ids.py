"""Normalize the spellings that spreadsheets, pandas and other programs give the same id."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import Literal, TypedDict

from headwater.hashing import Key

Role = Literal["author", "annotator"]
ROLES: tuple[Role, ...] = ("author", "annotator")
# The role of an id in a field that once named a source's people, and no longer does.
FORMER = "former"

_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+")
_UUID = re.compile(r"\{?([\da-f]{8})-?([\da-f]{4})-?([\da-f]{4})-?([\da-f]{4})-?([\da-f]{12})\}?")
_WHOLE_NUMBER = re.compile(r"""(?:'|=")?(-?\d+|\d{1,3}(?:,\d{3})+)(?:\.0+)?"?""", re.ASCII)
_SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d+))?[eE]\+(\d{1,3})", re.ASCII)
_FLOAT_DIGITS = 15  # significant digits that a double-precision number keeps
_PLACEHOLDER = re.compile(
    r".*(deleted|removed|erased|redacted|anonymi[sz]ed|forgotten).*"
    r"|\W*(anon|anonymous|guest|ghost|unknown|nobody|none|null|nil|nan|n/?a)([\W_]*user)?\W*"
    r"|[\W_0x]+|-1"
)


class Identity(TypedDict):
    """One id on a row, as it is stored."""

    role: str
    field: str | None  # None where an earlier release read it
    pseudonym: str  # of the canonical spelling, whatever the source's namespace
    lookalike: str | None  # the same, ignoring case and leading zeros. None for a placeholder


def identity(key: Key, role: str, field: str | None, person: str) -> Identity:
    pseudonym, similar = _pseudonyms(key, person)
    return Identity(role=role, field=field, pseudonym=pseudonym, lookalike=similar)


def canonical_id(person: str) -> str:
    """Return the one spelling of an id: `7002.0` is `7002`, and an email has no upper case."""
    person = unicodedata.normalize("NFC", person.strip())
    if number := _WHOLE_NUMBER.fullmatch(person):
        return number[1].replace(",", "")
    if _SCIENTIFIC.fullmatch(person) and not is_rounded(person):
        return f"{Decimal(person.replace(',', '.')).normalize():f}"
    if uuid := _UUID.fullmatch(person.lower()):
        return "-".join(uuid.groups())
    return person.lower() if is_email(person) else person


def lookalike(person: str) -> str:
    """Return what is left of an id without its case and leading zeros."""
    person = canonical_id(person).casefold()
    return (person.lstrip("0") or "0") if person.isdigit() else person


def spellings(person: str) -> list[str]:
    """List the usual spellings of an id, the canonical one first."""
    canonical = canonical_id(person)
    others = [f"{canonical}.0"] if canonical.lstrip("-").isdigit() else []
    others += [canonical.upper()] if is_global(canonical) else []
    return list(dict.fromkeys([canonical, person.strip(), *others]))


def is_email(text: str) -> bool:
    return bool(_EMAIL.fullmatch(text))


def is_global(person: str) -> bool:
    """Return whether an id means the same person in every source, as an email or a UUID does."""
    return is_email(person) or bool(_UUID.fullmatch(person.lower()))


def is_rounded(person: str) -> bool:
    """Return whether a long number has lost digits, as `123456789012` has in `1.23457E+11`."""
    if not (number := _SCIENTIFIC.fullmatch(person)):
        return False
    return len(number[1] or "") < int(number[2]) or int(number[2]) >= _FLOAT_DIGITS


def is_placeholder(person: str) -> bool:
    """Return whether an id is what systems write in place of one, such as `deleted-user`."""
    return bool(_PLACEHOLDER.fullmatch(person.casefold()))


@lru_cache(2**16)
def _pseudonyms(key: Key, person: str) -> tuple[str, str | None]:
    canonical, similar = canonical_id(person), lookalike(person)
    pseudonym = key.pseudonym(canonical)
    if is_placeholder(canonical):
        return pseudonym, None
    return pseudonym, pseudonym if similar == canonical else key.pseudonym(similar)
