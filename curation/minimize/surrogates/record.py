"""Make up the values of one record.

A word or a number has one surrogate wherever it stands, so "Mia Li", `mia_li_3668` and
`mia.li@corp.io` still belong together, and "ending in 4242" is still the end of the card.
"""

import re
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from itertools import count
from random import Random

from faker import Faker

from headwater.curation.minimize.abstraction import age_band, parse_age
from headwater.curation.minimize.rules.addresses import COMMON_WORDS, STREET_ENDING
from headwater.curation.minimize.rules.dates import TEENS, TENS, UNITS
from headwater.curation.minimize.rules.descriptors import NATIONALITIES
from headwater.curation.minimize.rules.numbers import digits_spelt_in, spelt_like
from headwater.curation.minimize.rules.scanner import undisguised
from headwater.curation.minimize.spans import pieces_of
from headwater.curation.minimize.surrogates.codes import draw_code, pour
from headwater.curation.minimize.surrogates.dates import DateShuffle
from headwater.curation.minimize.surrogates.names import cased_like, draw_name, is_known_surname

_WORD_OR_NUMBER = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963])+|\d+")
_IN_A_NAME = re.compile(r"(?i)mrs?|ms|dr|prof|jr|sr|van|von|der|de|del|la|bin|al")
_IN_AN_ADDRESS = re.compile(COMMON_WORDS, re.IGNORECASE)
_IN_A_LINK = re.compile(r"(?i)dot|underscore|u|in|users?|people|profile|e?mail|id")
_MAILBOX = re.compile(r"(?i)(.*)( ?[@] ?| ?[(\[{]at[)\]}] ?| at )(.*)", re.DOTALL)
_DOT = re.compile(r"(?i) ?[(\[{]dot[)\]}] ?| dot |\.")
_LINK = re.compile(r"(?i)(https?://)?[^/?]*(.*)", re.DOTALL)
_COORDINATES = re.compile(r"-?\d+\.\d+, ?-?\d+\.\d+")
_EXTENSION = re.compile(r"(?i)(?<=\d)(?= ?(?:x|ext))")
_ARMOUR = re.compile(r"(-----[A-Z ]+-----)")
_REDRAWS = 20

_DESCRIPTIONS: dict[str, Callable[[Faker], str]] = {
    "PLACE": lambda fake: fake.city(),
    "ORGANIZATION": lambda fake: fake.company(),
    "JOB_TITLE": lambda fake: fake.job().partition(",")[0].lower(),
    "NATIONALITY": lambda fake: fake.random_element(NATIONALITIES["European"].split()).title(),
    "RESERVED_IP": lambda fake: fake.ipv4_private(),
}


class Surrogates:
    """Makes up values, and remembers them. Give it names first, and then the longest values."""

    def __init__(self) -> None:
        self._random = Random()
        self._taken: set[str] = set()  # the record's own words and numbers, and every surrogate
        self._drawn: dict[str, str] = {}  # by the word, number or code that it replaces
        self._domains: dict[str, int] = {}
        self._ages: dict[int, int] = {}
        self._dates: DateShuffle | None = None

    def avoid(self, texts: Iterable[str]) -> None:
        self._taken.update(piece for text in texts for piece in pieces_of(text))

    def __call__(self, value: str, type_: str, seed: str) -> str:
        self._random.seed(f"{seed} {type_} {value}")
        value = undisguised(value)
        match type_:
            case "PERSON" | "PUBLIC_PERSON":
                return self._name(value)
            case "EMAIL":
                return self._email(value)
            case "HANDLE" | "DENIED":
                return self._words(value, _IN_A_LINK)
            case "PERSONAL_URL" | "URL":
                [(scheme, path)] = _LINK.findall(value)[:1]
                return f"{scheme}example.com{self._words(path, _IN_A_LINK)}"
            case "ADDRESS":
                return self._address(value)
            case "IP_ADDRESS":
                return self._remembered(value, lambda: self._ip_address(value))
            case "BIRTH_DATE" | "DATE":
                self._dates = self._dates or DateShuffle(self._random)
                return self._dates(value)
            case "AGE":
                return str(self._ages[parse_age(value) or 0])
            case "PHONE":
                number, *extension = _EXTENSION.split(value, maxsplit=1)
                rest = pour(self._random.choice("23456789") * len(value), "".join(extension), r"\d")
                return self._code(number, type_) + rest
            case _ if type_ in _DESCRIPTIONS:
                _faker().seed_instance(self._random.random())
                return self._remembered(value.casefold(), lambda: _DESCRIPTIONS[type_](_faker()))
        parts = _ARMOUR.split(value)
        return "".join(part if n % 2 else self._code(part, type_) for n, part in enumerate(parts))

    def draw_ages(self, values: Collection[str], seed: str) -> None:
        """Give each age another of its band, such as its decade, and keep their order."""
        self._random.seed(seed)
        ages = sorted({parse_age(value) or 0 for value in values} - self._ages.keys())
        for band in dict.fromkeys(map(age_band, ages)):
            in_band, unused = [a for a in ages if a in band], [a for a in band if a not in ages]
            choices = unused if len(unused) > len(in_band) else band
            self._ages |= zip(
                in_band, sorted(self._random.sample(choices, len(in_band))), strict=True
            )

    def _name(self, name: str) -> str:
        words = _WORD_OR_NUMBER.findall(name)
        for position, word in enumerate(words):
            if len(word) > 1 and word.isalpha() and not _IN_A_NAME.fullmatch(word):
                is_surname = position == len(words) - 1 and (position > 0 or is_known_surname(word))
                self._word(word, is_surname)
        return self._words(name, _IN_A_NAME if len(words) > 1 else re.compile("(?!)"))

    def _email(self, address: str) -> str:
        mailbox, at, domain = (
            match.groups() if (match := _MAILBOX.match(address)) else (address, "@", "")
        )
        number = self._domains.setdefault(domain.casefold(), len(self._domains))
        labels = [*[f"mail{number}"][: number // 3], "example", ("com", "org", "net")[number % 3]]
        dot = found[0] if (found := _DOT.search(domain)) else "."
        reserved = dot.join(labels)
        return (
            self._words(mailbox, _IN_A_LINK)
            + at
            + (reserved.upper() if domain.isupper() else reserved)
        )

    def _address(self, address: str) -> str:
        if not _COORDINATES.fullmatch(address):
            return self._words(address, _IN_AN_ADDRESS, is_place=True)
        uniform = self._random.uniform
        return self._remembered(
            address, lambda: f"{uniform(-60, 60):.4f}, {uniform(-180, 180):.4f}"
        )

    def _ip_address(self, address: str) -> str:
        if ":" in address:
            return f"2001:db8::{self._random.randrange(1, 2**16):x}"
        network = self._random.choice(["192.0.2", "198.51.100", "203.0.113"])
        return f"{network}.{self._random.randrange(1, 255)}"

    def _words(self, value: str, kept: re.Pattern[str], is_place: bool = False) -> str:
        """Replace each word and each number in a value, apart from the `kept` words."""
        positions = count()

        def replace(match: re.Match[str]) -> str:
            piece, is_later = match[0], next(positions) > 0
            if kept.fullmatch(piece) and piece.casefold() not in self._drawn and piece != value:
                return piece
            if piece.isdecimal() or (len(piece) < 3 and piece.isascii()):
                known = self._drawn.get(piece.casefold(), "")
                return cased_like(piece, known) if known.isalpha() else self._code(piece, "")
            if numbers := next((n for n in (UNITS, TEENS, TENS) if piece.lower() in n), None):
                draw = partial(self._random.choice, numbers)
                return cased_like(piece, self._remembered(piece.lower(), draw))
            ending = found[0] if is_place and (found := STREET_ENDING.search(piece, 1)) else ""
            return self._word(piece.removesuffix(ending), is_place or is_later) + ending

        return _WORD_OR_NUMBER.sub(replace, value)

    def _word(self, word: str, is_surname: bool) -> str:
        name = self._remembered(word.casefold(), lambda: draw_name(word, is_surname, self._random))
        return cased_like(word, name)

    def _code(self, value: str, type_: str) -> str:
        """Replace each letter and digit. The spaces and punctuation between them stay."""
        if digits := digits_spelt_in(value):
            return spelt_like(value, self._code(digits, type_))
        replaced = r"\d" if type_ == "PHONE" else r"[^\W_]"
        characters = "".join(character.lower()[0] for character in re.findall(replaced, value))
        if not characters:
            return value
        # A number may be the end of a longer one: its last four digits, or its national form.
        if characters.isdecimal() and len(ending := characters.lstrip("0")) >= 4:
            for longer, drawn in list(self._drawn.items()):
                if longer.endswith(ending) and len(drawn) == len(longer):
                    self._drawn.setdefault(characters, drawn[-len(ending) :].zfill(len(characters)))
        drawn = self._remembered(
            characters, lambda: draw_code(value, characters, type_, self._random)
        )
        return (
            pour(drawn, value, replaced)
            if len(drawn) == len(characters)
            else cased_like(value, drawn)
        )

    def _remembered(self, original: str, draw: Callable[[], str]) -> str:
        """Return an original's surrogate. A new one differs from all else, unless few exist."""
        if original not in self._drawn:
            self._taken.add(original)
            draws = [draw()]
            while draws[-1].casefold() in self._taken and len(draws) <= _REDRAWS:
                draws.append(draw())
            self._drawn[original] = next((d for d in draws[::-1] if d != original), draws[0])
            self._taken.add(self._drawn[original].casefold())
        return self._drawn[original]


@cache
def _faker() -> Faker:
    return Faker("en_US", use_weighting=False)
