"""Keys and tokens that are known by their shape, or by their place in a request."""

import re
from collections.abc import Iterator

from headwater.curation.minimize.rules.rule import rule
from headwater.curation.minimize.spans import Span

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
# Little else has a capital, a word, a digit and a symbol, and nothing more, between two spaces.
_STRONG_PASSWORD = re.compile(
    r"(?<!\S)(?=\S{0,31}[A-Z])(?=\S{0,31}[a-z]\S{0,31}[a-z])(?=\S{0,31}\d)(?=\S{1,31}(?:[#$%&@][A-Za-z\d]|![!A-Za-z\d]|\d[#$%&@]))"
    r"[A-Za-z][A-Za-z\d!#$%&@]{7,31}(?=[.,]?(?:\s|$))"
)
_BEARER = re.compile(r"(?i)\bbearer (?=[\w.~+/-]{0,200}?\d)([\w.~+/=-]{6,}+)")
_URL_PARAMETER = re.compile(
    r"(?i)[?&](?:pw|pwd|pass(?:word|code)?|(?:api_?)?key|\w{0,12}token|auth|session(?:_?id)?"
    r"|sig(?:nature)?)=(?!YOUR)([\w.~+/%=-]{4,}+)"
)
_URL_PASSWORD = re.compile(r"://[^\s:/@]{0,64}:([^\s/@\[]{1,128})@")
_CURL_USER = re.compile(
    r"\bcurl [^\n]{0,200}?(?:-u|--user) [\"']?(?!user|\$)([\w.@-]{1,64}:[^\s\"']{4,128})"
)


@rule(
    "SECRET",
    trigger=r"PRIVATE KEY|sk-|[sr]k_(live|test)|whsec_|gh[pousr]_|github_pat|glpat-|A[KS]IA|AIza"
    r"|xox.-|hf_|npm_|pypi-|SG\.|eyJ",
)
def keys(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(), "SECRET") for match in _SECRET.finditer(text))


@rule("SECRET", trigger=r"[!#$%&*@]\w*\d|\d\w*[!#$%&*@]")
def strong_passwords(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(), "SECRET") for match in _STRONG_PASSWORD.finditer(text))


@rule("SECRET", trigger=r"(?i)bearer |curl |://\S*@|[?&]\w+=")
def credentials_in_requests(text: str) -> Iterator[Span]:
    for pattern in (_BEARER, _URL_PARAMETER, _URL_PASSWORD, _CURL_USER):
        for match in pattern.finditer(text):
            yield Span(match.start(1), match.start(1) + len(match[1].rstrip(".")), "SECRET")
