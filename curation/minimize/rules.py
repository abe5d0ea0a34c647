"""Personal data that has a shape: a pattern proposes, and a validator decides.

Every pattern is bounded or can start only at the edge of a token, so scanning takes linear time.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import phonenumbers
from stdnum import iban, luhn


@dataclass(frozen=True)
class Span:
    start: int  # in code points
    end: int
    type: str


_EMAIL = re.compile(
    r"(?<![A-Za-z0-9À-ɏ_%+-])[A-Za-z0-9À-ɏ_%+-][A-Za-z0-9À-ɏ_.%+'-]{0,63}"
    r"@(?:[A-Za-z0-9À-ɏ-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{2,24}"
)
_EMAIL_ANY_SCRIPT = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}")
_IMAGE_SCALE = re.compile(r"@\dx\.")  # icon@2x.png

_SECRET = re.compile(
    r"""
      -----BEGIN[ A-Z]{0,30}PRIVATE[ ]KEY(?:[ ]BLOCK)?-----
      (?:(?!-----)[\w\s+/=:,.\\-])*+(?:-----END[ A-Z]{0,50}-----)?
    | (?<![A-Za-z0-9_-])(?:
          sk-(?=[\w-]{0,200}?\d)[\w-]{20,}+           # OpenAI, Anthropic
        | [sr]k_(?:live|test)_\w{16,}+ | whsec_\w{24,}+  # Stripe
        | gh[pousr]_\w{30,}+ | github_pat_\w{30,}+ | glpat-[\w-]{20,}+
        | (?:AKIA|ASIA)[A-Z0-9]{16}\b
        | AIza[\w-]{35}
        | xox[abeprs]-[\w-]{10,}+
        | (?:hf|npm)_[A-Za-z0-9]{30,}+ | pypi-[\w-]{50,}+
        | SG\.[\w-]{16,}+\.[\w-]{16,}+
        | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}+       # JSON Web Token
      )
    """,
    re.VERBOSE | re.ASCII,
)
_NAMED_SECRET = re.compile(
    r"""
    (?: (?:password|passwd|passcode|secret|token|(?:api|access|secret|private)[ _-]?key)
        ["']?[ ]{0,3}(?:[:=]|is\b:?)[ ]{0,3}["']?
      | \bbearer[ ]
    )
    ([^\s"'`,;()\[\]{}<>]{6,}+)(?![(\[])
    """,
    re.VERBOSE | re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^\s:/@]{0,64}:([^\s/@\[]{1,128})@")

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

_PHONE = re.compile(
    r"(?<![0-9A-Za-z_+$€£#/=])(?<!\d[.,:-])(?:\+ ?|\(\+?)?\d(?:[ \u00a0.()-]{0,2}\d){6,16}"
    r"(?![0-9_]|[A-Za-wyz]|[.,:-]\d)"
)
_NORTH_AMERICAN = re.compile(r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}")
_TRUNK_DIALLED = re.compile(r"\(?0[1-9]\d{0,3}\)?(?:[ .-]\d{2,8}){1,4}")
_PHONE_WORD = re.compile(
    r"\b(?:(?:tele)?phone|tel|call|mobile|cell|fax|whatsapp|text me|reach me|my number)\b"
    r"[^\d\n]{0,20}$",
    re.IGNORECASE,
)
_NOT_A_PHONE = re.compile(
    r"\d{4}[.-]\d\d?[.-]\d\d?\b.*|\d\d?[.-]\d\d?[.-]\d{4}\b.*|\d{1,3}(\.\d{1,3}){3}|\d{4}-\d{4}"
)


def _emails(text: str) -> Iterator[tuple[int, int]]:
    if "@" in text:
        # Latin letters first: in unspaced scripts, the wider pattern would swallow the sentence.
        latin = {text.index("@", m.start()): m for m in _EMAIL.finditer(text)}
        wider = {text.index("@", m.start()): m for m in _EMAIL_ANY_SCRIPT.finditer(text)}
        yield from (m.span() for m in (wider | latin).values() if not _IMAGE_SCALE.search(m[0]))


def _secrets(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _SECRET.finditer(text))
    yield from (match.span(1) for match in _URL_PASSWORD.finditer(text))
    for match in _NAMED_SECRET.finditer(text):
        value = match[1].rstrip(".?")
        # "The password is required" and `token = settings.token` hold no secret.
        if len(value) >= 6 and any(c.isdigit() for c in value):
            yield match.start(1), match.start(1) + len(value)


def _cards(text: str) -> Iterator[tuple[int, int]]:
    """Any run of digit groups may be one, since an expiry date or a code often follows."""
    for run in _DIGIT_GROUPS.finditer(text):
        groups = list(re.finditer(r"\d+", run[0]))
        for first, opening in enumerate(groups):
            for last in reversed(range(first, min(first + 5, len(groups)))):
                parts = [group[0] for group in groups[first : last + 1]]
                digits = "".join(parts)
                grouped = all(len(part) >= 4 for part in parts[:-1])
                if grouped and _ISSUERS.fullmatch(digits) and luhn.is_valid(digits):
                    yield run.start() + opening.start(), run.start() + groups[last].end()
                    break


def _ibans(text: str) -> Iterator[tuple[int, int]]:
    for match in _IBAN.finditer(text):
        # The next word looks like one more group, so try each place where the number could end.
        ends = [match.end() + word.end() for word in re.finditer(r"[A-Za-z0-9]+", match[1])]
        for end in ends:
            if iban.is_valid(text[match.start() : end], check_country=False):
                yield match.start(), end
                break


def _phones(text: str) -> Iterator[tuple[int, int]]:
    for match in _PHONE.finditer(text):
        announced = _PHONE_WORD.search(text, max(0, match.start() - 40), match.start()) is not None
        # A bracket may belong to the sentence, and a figure after the number to the next phrase.
        start = match.start() + (match[0].count("(") > match[0].count(")") and match[0][0] == "(")
        ends = [m.start() for m in re.finditer(r" |$", text[start : match.end()])]
        for end in reversed(ends):
            if _is_phone(text[start : start + end], announced):
                yield start, start + end
                break


def _is_phone(candidate: str, announced: bool) -> bool:
    digits = re.sub(r"\D", "", candidate)
    if not 7 <= len(digits) <= 17 or _NOT_A_PHONE.fullmatch(candidate):
        return False
    if "+" in candidate or digits.startswith("00"):
        try:
            number = phonenumbers.parse("+" + digits.removeprefix("00"))
        except phonenumbers.NumberParseException:
            return False
        written_as_one = "+" in candidate and "." not in candidate and len(digits) >= 10
        valid = phonenumbers.is_possible_number if written_as_one else phonenumbers.is_valid_number
        return valid(number)
    national = _TRUNK_DIALLED.fullmatch(candidate) and 10 <= len(digits) <= 12
    return bool(
        _NORTH_AMERICAN.fullmatch(candidate) or national or (announced and len(digits) <= 12)
    )


# Where two findings overlap, the earlier rule names the type.
_RULES: dict[str, Callable[[str], Iterator[tuple[int, int]]]] = {
    "SECRET": _secrets,
    "EMAIL": _emails,
    "IBAN": _ibans,
    "CARD": _cards,
    "PHONE": _phones,
}
TYPES = tuple(_RULES)


def find_spans(text: str) -> list[Span]:
    """Findings in order. Overlapping ones are joined, so that no part of either is left."""
    found = [Span(start, end, name) for name, rule in _RULES.items() for start, end in rule(text)]
    spans: list[Span] = []
    for span in sorted(found, key=lambda span: span.start):
        if spans and span.start < spans[-1].end:
            last = spans.pop()
            name = min(last.type, span.type, key=TYPES.index)
            span = Span(last.start, max(last.end, span.end), name)
        spans.append(span)
    return spans
