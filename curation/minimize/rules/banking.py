"""Payment cards and IBANs."""

import re
from collections.abc import Iterator

from stdnum import iban, luhn

from headwater.curation.minimize.rules.rule import follows, rule
from headwater.curation.minimize.spans import Span

_DIGIT_GROUPS = re.compile(
    r"(?<![0-9A-Za-z_])(?<!\d\.)\d{3,19}(?:[ \u00a0-]\d{1,19})*+(?![0-9A-Za-z_])"
)
_ISSUERS = re.compile(
    r"""
      4(?:\d{12}|\d{15}|\d{18})                              # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                            # American Express
    | 3(?:0[0-5]|[689]\d)\d{11,16} | 35\d{14,17}             # Diners Club, JCB
    | 220[0-4]\d{12,15}                                      # Mir
    | (?:5[06-8]|6\d)\d{14,17}                               # Maestro, Discover, UnionPay, RuPay
    """,
    re.VERBOSE,
)
_IBAN = re.compile(
    r"(?<![A-Za-z0-9])[A-Za-z]{2}\d\d(?=((?:[ \u00a0-]?[A-Za-z0-9]){11,31}))", re.ASCII
)
_PAYMENT = re.compile(
    r"(?is)\b(?:iban|bank|account|refund|remit|wire|pay|transfer|send|konto|cuenta|compte"
    r"|erstatt|überweis|rembours|virement|reembols).*$"
)
_CARD_DETAILS = re.compile(r"(?i),? \(?(?:exp|cv[vc]|valid)")
_CARD_WORD = re.compile(
    r"\b(?:card|cc|visa|mastercard|amex|maestro)\b(?: ?(?:number|no\.?|is|was|[#:=\"']))* ?$",
    re.IGNORECASE,
)


@rule("CARD", trigger=r"(\p{Nd}[ \x{a0}-]?){12}")
def cards(text: str) -> Iterator[Span]:
    """Find card numbers within runs of digit groups, as an expiry date or a code often follows."""
    for run in _DIGIT_GROUPS.finditer(text):
        offset, groups = run.start(), list(re.finditer(r"\d+", run[0]))
        announced = follows(_CARD_WORD, text, offset) or _CARD_DETAILS.match(text, run.end())
        if text.endswith(("/", "\\"), 0, offset) and len(groups) == 1:
            continue  # the name of a folder
        for first, opening in enumerate(groups):
            for last in reversed(range(first, min(first + 5, len(groups)))):
                parts = [group[0] for group in groups[first : last + 1]]
                digits = "".join(parts)
                grouped = all(len(part) >= 4 for part in parts[:-1])
                issued = _ISSUERS.fullmatch(digits) and luhn.is_valid(digits)
                # Called a card, it is one even from an unknown issuer, or with a digit mistyped.
                called = announced and _is_whole_card(digits, len(groups) - len(parts))
                if grouped and (issued or called):
                    yield Span(offset + opening.start(), offset + groups[last].end(), "CARD")
                    break


@rule("IBAN", trigger=r"\b[A-Za-z]{2}\d\d([ \x{a0}-]?[A-Za-z0-9]){11}|_[A-Za-z]{2}\d\d")
def ibans(text: str) -> Iterator[Span]:
    for match in _IBAN.finditer(text):
        # The next word looks like one more group, so try each place where the number could end.
        ends = [match.end() + word.end() for word in re.finditer(r"[A-Za-z0-9]+", match[1])]
        for end in ends:
            candidate = text[match.start() : end]
            if iban.is_valid(candidate, check_country=False) or (
                follows(_PAYMENT, text, match.start(), 64) and _is_mistyped_iban(candidate)
            ):
                yield Span(match.start(), end, "IBAN")
                break


@rule("ACCOUNT_ID", trigger=r"\d\d-\d\d-\d\d\D{1,12}\d{8}")
def sort_codes_with_accounts(text: str) -> Iterator[Span]:
    for match in re.finditer(r"(?a)(?<![\w-])(\d\d-\d\d-\d\d)[^\d\n]{1,12}\b(\d{8})\b", text):
        yield from (Span(*match.span(group), "ACCOUNT_ID") for group in (1, 2))


def _is_mistyped_iban(candidate: str) -> bool:
    """Say whether it has a country's form, so that only its check digits are wrong."""
    compact = iban.compact(candidate)
    corrected = compact[:2] + iban.calc_check_digits(compact) + compact[4:]
    return bool(iban.is_valid(corrected, check_country=False))


def _is_whole_card(digits: str, other_groups: int) -> bool:
    is_plausible = len(digits) == 16 and not other_groups
    return 12 <= len(digits) <= 19 and (is_plausible or luhn.is_valid(digits))
