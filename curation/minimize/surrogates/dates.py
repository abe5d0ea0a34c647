"""Shuffle the parts of dates, so that one date stays one date however it is written."""

import re
from functools import cache
from importlib import import_module
from itertools import pairwise
from random import Random

from headwater.curation.minimize.rules.dates import ORDINALS
from headwater.curation.minimize.rules.rule import any_of
from headwater.curation.minimize.surrogates.names import cased_like

_ENGLISH = "January February March April May June July August September October November December"
_HINDI = "जनवरी फरवरी मार्च अप्रैल मई जून जुलाई अगस्त सितंबर अक्टूबर नवंबर दिसंबर"
_DAYS = dict(zip(ORDINALS.split(), [*range(1, 21), 30], strict=True))
_PART = re.compile(
    rf"(?i)(?P<time>\d\d:\d\d(?::\d\d)?)"
    rf"|(?P<tens>twenty[ -]|thirty[ -])?(?P<day>{any_of(ORDINALS)})"
    r"|(?P<number>\d{1,4})(?P<suffix>st|nd|rd|th)?|(?:[^\W\d_]|[\u0900-\u0963])+"
)


class DateShuffle:
    """Maps each month to another, each day to another, and each year to one of the same five."""

    def __init__(self, random: Random) -> None:
        self._small = _derangement(range(1, 13), random)  # may be a month or a day
        self._days = _derangement(range(13, 29), random)
        self._years = _derangement(range(5), random)

    def __call__(self, date: str) -> str:
        return _PART.sub(self._replace, date)

    def _replace(self, part: re.Match[str]) -> str:
        if part["day"]:
            tens = {"tw": 20, "th": 30}.get((part["tens"] or "")[:2].lower(), 0)
            return _ordinal(self._number(tens + _DAYS[part["day"].lower()]))
        if part["number"]:
            number = self._number(int(part["number"]))
            return _ordinal(number) if part["suffix"] else str(number).zfill(len(part["number"]))
        for months in _month_names():
            if part[0].lower() in months:
                month = months[self._number(months.index(part[0].lower()) + 1) - 1]
                return cased_like(part[0], month)
        return part[0]

    def _number(self, number: int) -> int:
        if number > 31 or number == 0:
            return number - number % 5 + self._years[number % 5]
        return self._small[number] if number <= 12 else self._days[13 + (number - 13) % 16]


def _derangement(numbers: range, random: Random) -> dict[int, int]:
    order = random.sample(numbers, len(numbers))
    return dict(pairwise([*order, order[0]]))


def _ordinal(day: int) -> str:
    return str(day) + {1: "st", 2: "nd", 3: "rd"}.get(day % 20, "th")


@cache
def _month_names() -> list[list[str]]:
    english = _ENGLISH.lower().split()
    modules = (import_module(f"faker.providers.date_time.{n}") for n in ("de_DE", "es_ES", "fr_FR"))
    others = [[name.lower() for name in m.Provider.MONTH_NAMES.values()] for m in modules]
    return [english, *([name[:n] for name in english] for n in (3, 4)), *others, _HINDI.split()]
