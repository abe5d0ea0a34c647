"""Draw the letters and digits of a number or a code, from a reserved range where one exists."""

import re
from random import Random
from string import ascii_lowercase, digits

import phonenumbers
from stdnum import iban, luhn

_CHOICES = {"#": digits, "%": digits[1:], "$": digits[2:], "?": ascii_lowercase}
# Numbers that regulators keep for fiction, by country code. Any other gets North America's 555-01.
_FICTIONAL_PHONES = {"44": "7700900###", "33": "63998####", "49": "3023125###", "61": "25550####"}
_TEST_CARDS = {"2": "222300", "3": "378282", "4": "400000", "5": "555555", "6": "601111"}
_PREFIX = re.compile(r"[A-Z]{1,4}(?=[-/#_ ]?\d{4})")  # says what kind of id it is, and not whose


def draw_code(value: str, characters: str, type_: str, random: Random) -> str:
    """Draw one character for each of `characters`, which are the value's letters and digits."""
    form = _form(characters)
    if type_ == "PHONE":
        return _fill(_phone_form(value, characters), random)
    if type_ == "CARD" and len(characters) >= 12:
        number = _fill(_starting_with(_TEST_CARDS.get(characters[0], "999999"), form[:-1]), random)
        return number + str(luhn.calc_check_digit(number))
    if type_ == "CARD" and re.fullmatch(r"[01]\d ?/ ?(?:20)?\d\d", value):  # its expiry
        return _fill("0%203#" if len(characters) == 6 else "0%3#", random)
    if type_ == "IBAN":
        no_bank = re.sub("[#%]", "0", form[4:10]).replace("?", "x")
        country, account = characters[:2], _fill(no_bank + form[10:], random)
        return f"{country}{iban.calc_check_digits(f'{country}00{account}')}{account}"
    if type_ == "NATIONAL_ID" and re.fullmatch(r"\d{9}|[a-z]{2}\d{6}[a-d]", characters):
        return _fill(_starting_with("666" if characters.isdigit() else "qq", form), random)
    prefix = _PREFIX.match(value) if type_ not in ("SECRET", "POSTCODE", "VEHICLE_ID") else None
    return _fill(_starting_with(prefix[0].lower() if prefix else "", form), random)


def pour(characters: str, value: str, replaced: str) -> str:
    """Put the characters in place of those that `replaced` matches, keeping each one's case."""
    remaining = iter(characters)
    return re.sub(
        replaced,
        lambda old: next(remaining).upper() if old[0].isupper() else next(remaining),
        value,
    )


def _form(characters: str) -> str:
    """Return a pattern in which a number keeps its length, and so stays a number in JSON."""
    form = "".join("#" if character.isdecimal() else "?" for character in characters)
    if form[0] == "?":
        return form
    return _starting_with("0" if characters[0] == "0" and len(form) > 1 else "%", form)


def _phone_form(value: str, number: str) -> str:
    dialled = "0" if number[0] == "0" else "1" if len(number) == 11 and number[0] == "1" else ""
    country = {10: "33", 11: "44"}.get(len(number), "") if dialled == "0" else ""
    if "+" in value or number.startswith("00"):
        international = number.lstrip("0")
        codes = (international[:length] for length in (1, 2, 3))
        known = phonenumbers.COUNTRY_CODE_TO_REGION_CODE
        country = next((code for code in codes if code and int(code) in known), "")
        dialled = number.removesuffix(international) + country
    length = len(number) - len(dialled)
    fictional = _FICTIONAL_PHONES.get(country, "")
    if len(fictional) != length:
        fictional = _starting_with("$", "#" * (length - 7)) + "55501##"[-length:]
    return (dialled + fictional)[: len(number)]


def _starting_with(start: str, form: str) -> str:
    return start[: len(form)] + form[len(start) :]


def _fill(form: str, random: Random) -> str:
    return "".join(random.choice(_CHOICES.get(symbol, symbol)) for symbol in form)
