"""Make up realistic values, from ranges that are reserved for fiction where those exist."""

import re
from collections.abc import Callable
from datetime import date
from functools import cache

from faker import Faker

from headwater.curation.minimize.abstraction import parse_age
from headwater.curation.minimize.rules.descriptors import NATIONALITIES

_MAKERS: dict[str, Callable[[Faker], str]] = {
    "GIVEN_NAME": lambda fake: fake.first_name(),
    "SURNAME": lambda fake: fake.last_name(),
    "EMAIL": lambda fake: fake.safe_email(),
    "PHONE": lambda fake: fake.numerify("+1 202 555 01##"),
    "ADDRESS": lambda fake: fake.street_address(),
    "POSTCODE": lambda fake: fake.postcode(),
    "CARD": lambda fake: fake.credit_card_number("visa16"),
    "IBAN": lambda fake: fake.iban(),
    "NATIONAL_ID": lambda fake: fake.numerify("000-%#-%###"),  # no such number is issued
    "IP_ADDRESS": lambda fake: f"203.0.113.{fake.random_int(1, 254)}",
    "RESERVED_IP": lambda fake: fake.ipv4_private(),
    "HANDLE": lambda fake: f"@{fake.user_name()}",
    "PERSONAL_URL": lambda fake: f"https://example.com/{fake.user_name()}",
    "URL": lambda fake: f"https://example.com/{fake.uri_path()}",
    "PLACE": lambda fake: fake.city(),
    "ORGANIZATION": lambda fake: fake.company(),
    "JOB_TITLE": lambda fake: fake.job().partition(",")[0].lower(),
    "NATIONALITY": lambda fake: fake.random_element(NATIONALITIES["European"].split()).title(),
    "BIRTH_DATE": lambda fake: _day(fake, 1950, 2004),
    "DATE": lambda fake: _day(fake, 1990, 2024),
}


def surrogate(value: str, type_: str, seed: str) -> str:
    """Draw a made-up value from the seed. It keeps only an age's decade or a code's shape."""
    fake = _faker()
    fake.seed_instance(seed)
    if type_ == "AGE":
        return str(max(1, (parse_age(value) or 30) // 10 * 10 + fake.random_digit()))
    if type_ in _MAKERS:
        made = _MAKERS[type_](fake)
        return made[:4] if type_.endswith("DATE") and value.isdigit() else made
    return re.sub(r"\w", lambda c: fake.bothify("#" if c[0].isdigit() else "?"), value[:64])


def _day(fake: Faker, first_year: int, last_year: int) -> str:
    days = date(first_year, 1, 1).toordinal(), date(last_year, 12, 31).toordinal()
    return date.fromordinal(fake.random_int(*days)).isoformat()


@cache
def _faker() -> Faker:
    return Faker("en_US", use_weighting=False)
