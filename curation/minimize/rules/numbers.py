"""What numbers stand for when they are nobody's, and digits that are spelt out."""

import re

from headwater.curation.minimize.rules.rule import any_of, follows
from headwater.curation.minimize.spans import Span

DIGIT_NAMES = [
    names.split()
    for names in (
        "zero one two three four five six seven eight nine",
        "null eins zwei drei vier fünf sechs sieben acht neun",
        "cero uno dos tres cuatro cinco seis siete ocho nueve",
        "zéro un deux trois quatre cinq six sept huit neuf",
    )
]
_DIGITS = {name: str(n) for names in DIGIT_NAMES for n, name in enumerate(names)} | {"oh": "0"}
_REPEATS = {"double": 2, "triple": 3}
_DIGIT_WORD = any_of(" ".join([*_DIGITS, *_REPEATS]))
SPELT_OUT = rf"(?i:{_DIGIT_WORD}(?:[ ,-]{{1,2}}{_DIGIT_WORD}){{2,30}}\b)"

# Words that announce the number of a thing, or an amount.
_REFERENCE = any_of(
    "orders? invoices? ticket case ref(?:erence)? tracking parcel shipment consignment rma booking"
    " confirmation receipt transaction claim sku item part model serial isbn bestell(?:ung|nummer)"
    " batch lot usps ups dhl fedex awb imei barcode ean upc rechnung(?:snummer)? pedido factura"
    " commande colis facture"
)
_OTHER = any_of(
    "error err status version firmware build port line flight promo coupon discount voucher meter"
    " charged paid pay costs? price total balance amount fehler erreur"
)
IMPERSONAL = rf"\b(?:{_REFERENCE}|{_OTHER})\b|订单|错误|ऑर्डर"
_REFERRED_TO = re.compile(rf"(?i)\b{_REFERENCE}(?: (?:number|no\.?|id|is))*\W{{1,3}}$")
_UNIT = re.compile(
    r"(?i) ?(?:[%€£$元]|"
    + any_of(
        "dollars? bucks euros? pounds? quid rupees usd eur gbp points miles km kwh [kmgt]b mg ml"
        " seconds? secs? minutes? mins? hours? days? weeks? months? years? times characters? chars"
        " digits? bits? people users items units"
    )
    + r"\b)"
)


def is_reference(text: str, start: int) -> bool:
    """Return whether a number is announced as that of an order or the like, whatever its form."""
    return follows(_REFERRED_TO, text, start)


def is_quantity(text: str, span: Span) -> bool:
    return text[span.end - 1].isdigit() and _UNIT.match(text, span.end) is not None


def digits_spelt_in(value: str) -> str | None:
    """Read "oh double four" as "044". Return None if some word is no digit."""
    digits, repeat = "", 1
    for word in re.findall(r"\w+", value.lower()):
        if word in _DIGITS:
            digits += _DIGITS[word] * repeat
        elif word not in _REPEATS:
            return None
        repeat = _REPEATS.get(word, 1)
    return digits or None


def spelt_like(value: str, digits: str) -> str:
    """Spell digits out in the language of a value that is spelt out."""
    words = set(re.findall(r"\w+", value.lower()))
    names = max(DIGIT_NAMES, key=lambda names: len(words.intersection(names)))
    return " ".join(names[int(digit)] for digit in digits)
