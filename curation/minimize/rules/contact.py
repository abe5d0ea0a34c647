"""Email addresses and phone numbers."""

import re
from collections.abc import Iterator

import phonenumbers

from headwater.curation.minimize.rules.numbers import SPELT_OUT, digits_spelt_in, is_reference
from headwater.curation.minimize.rules.rule import follows, rule
from headwater.curation.minimize.spans import Span

_EMAIL = re.compile(
    r"(?<![A-Za-z0-9À-ɏ_%+-])[A-Za-z0-9À-ɏ_%+-][A-Za-z0-9À-ɏ_.%+'-]{0,63}"
    r"@(?:[A-Za-z0-9À-ɏ-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{2,24}"
)
_EMAIL_ANY_SCRIPT = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}")
_EMAIL_SPELT_OUT = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}(?: (?:dot|underscore) [\w+-]{1,32}){0,3}(?: \d{1,4})?"
    r"(?: ?[(\[{]at[)\]}] ?| @ ?| at (?!the )(?=[\w-]{1,63} dot ))"
    r"(?:[\w-]{1,63}(?: ?\. ?| ?[(\[{]dot[)\]}] ?| dot )){1,4}"
    r"(?:com|org|net|edu|gov|info|io|me|co|uk|de|fr|es|it|nl|ca|au|in|ie|nz|us|fm|br)\b",
    re.IGNORECASE,
)
_PROVIDER = "(?:gmail|hotmail|yahoo|outlook|icloud|proton(?:mail)?)"
_EMAIL_AT_PROVIDER = re.compile(
    rf"(?i)(?:(?<= is )|(?<=: ))[\w.+-]{{3,64}} at {_PROVIDER}(?:\.com)?\b"
)
_NOT_A_MAILBOX = re.compile(r"@\dx\.|^git@")  # icon@2x.png, git@host:repository

_PHONE = re.compile(
    r"(?:(?<![0-9A-Za-z_+$€£#/=])|(?<=[a-z]{2})(?=\d{3}-\d{3}-\d{4}))(?<!\d[.,:-])"
    r"(?:\+ ?|\(\+?)?\d(?:[ \u00a0.()-]{0,2}\d){6,16}"
    r"(?![0-9_]|[A-Za-wyz]|[.,:-]\d)"
)
_NORTH_AMERICAN = re.compile(r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}")
_INDIAN = re.compile(r"[6-9]\d{4}[ -]\d{5}")
_TRUNK_DIALLED = re.compile(r"\(?0[1-9]\d{0,3}\)?(?:[ .-]\d{2,8}){1,4}")
_PHONE_WORD = re.compile(
    r"(?:电话|電話|手机|फ़?ोन|मोबाइल|\b(?:(?:tele)?phone|tel|call|mobile|cell|fax|whatsapp|desk"
    r"|landline|dial|sms|(?:telefon|handy|ruf)(?:nummer)?|tel[ée]fono|m[óo]vil|celular|téléphone"
    r"|llam[ae]\w{0,4}|rappele[zr]|portable|ph|mob|txt|text|ring|callback"
    r"|(?:new|old|best|other|contact|work|home) number"
    r"|(?:text|reach|ring|contact|message) (?:me|us|him|her|them)"
    r"|(?:my|his|her|our|their|mera) number|(?:mi|mon|meine) n[uú]m(?:[eé]ro|mer))\b)"
    r"[^\d\n]{0,20}$",
    re.IGNORECASE,
)
_NOT_A_PHONE = re.compile(
    r"\d{4}[.-]\d\d?[.-]\d\d?\b.*|\d\d?[.-]\d\d?[.-]\d{4}\b.*|\d{1,3}(\.\d{1,3}){3}|\d{4}-\d{4}"
)
_PHONE_LABEL = re.compile(
    r"[ -]{0,3}\(?(?:mobile|cell|fax|office|home|work)\)?[ ]*+(?![a-z\d])", re.IGNORECASE
)
_EXTENSION = re.compile(r" ?(?:x|ext\.? ?)\d{1,5}\b")


@rule("EMAIL", trigger=r"\S@\S| @.*\.|(?i)[(\[{]at[)\]}]| at \S+ dot | at " + _PROVIDER)
def emails(text: str) -> Iterator[Span]:
    # Latin letters first: in unspaced scripts, the wider pattern would swallow the sentence.
    latin = {text.index("@", m.start()): m for m in _EMAIL.finditer(text)}
    wider = {text.index("@", m.start()): m for m in _EMAIL_ANY_SCRIPT.finditer(text)}
    in_words = [*_EMAIL_SPELT_OUT.finditer(text), *_EMAIL_AT_PROVIDER.finditer(text)]
    for match in [*(wider | latin).values(), *in_words]:
        if not _NOT_A_MAILBOX.search(match[0]):
            yield Span(*match.span(), "EMAIL")


@rule("PHONE", trigger=r"(\p{Nd}[ \x{a0}.()-]{0,2}){7}")
def phones(text: str) -> Iterator[Span]:
    for match in _PHONE.finditer(text):
        is_labelled = bool(_PHONE_LABEL.match(text, match.end()))
        announced = is_labelled or follows(_PHONE_WORD, text, match.start())
        if is_reference(text, match.start()) and "+" not in match[0]:
            continue
        # A bracket may belong to the sentence, and a figure after the number to the next phrase.
        start = match.start() + (match[0].count("(") > match[0].count(")") and match[0][0] == "(")
        ends = [m.start() for m in re.finditer(r" |$", text[start : match.end()])]
        for end in reversed(ends):
            if _is_phone(text[start : start + end], announced):
                extension = _EXTENSION.match(text, start + end)
                yield Span(start, extension.end() if extension else start + end, "PHONE")
                break


@rule("PHONE", trigger=SPELT_OUT.removesuffix(r"{2,30}\b)") + "{4})")
def spelt_out_phones(text: str) -> Iterator[Span]:
    for match in re.finditer(rf"\b{SPELT_OUT}", text):
        digits = digits_spelt_in(match[0]) or ""
        is_counting = digits in "0123456789" or digits in "9876543210"
        if len(digits) >= 7 and not is_counting and not is_reference(text, match.start()):
            yield Span(*match.span(), "PHONE")


def _is_phone(candidate: str, announced: bool) -> bool:
    digits = re.sub(r"\D", "", candidate)
    if not 7 <= len(digits) <= 17 or _NOT_A_PHONE.fullmatch(candidate):
        return False
    if "+" in candidate or digits.startswith("00"):
        try:
            number = phonenumbers.parse("+" + digits.removeprefix("00"))
        except phonenumbers.NumberParseException:
            return announced
        written_as_one = "+" in candidate and "." not in candidate and len(digits) >= 10
        valid = phonenumbers.is_possible_number if written_as_one else phonenumbers.is_valid_number
        return valid(number) or announced
    national = _TRUNK_DIALLED.fullmatch(candidate) and 10 <= len(digits) <= 12
    has_known_form = (
        national or _NORTH_AMERICAN.fullmatch(candidate) or _INDIAN.fullmatch(candidate)
    )
    return bool(has_known_form) or (announced and len(digits) <= 12)
