"""Keys, tokens and passwords."""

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


@rule(
    "SECRET",
    trigger=r"PRIVATE KEY|sk-|[sr]k_(live|test)|whsec_|gh[pousr]_|github_pat|glpat-|A[KS]IA|AIza"
    r"|xox.-|hf_|npm_|pypi-|SG\.|eyJ",
)
def keys(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(), "SECRET") for match in _SECRET.finditer(text))


@rule(
    "SECRET", trigger=r"(?i)(pass(word|wd|code)|secret|token|key)[\"' ]*([:=]|is)|bearer |://\S*@"
)
def passwords(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(1), "SECRET") for match in _URL_PASSWORD.finditer(text))
    for match in _NAMED_SECRET.finditer(text):
        value = match[1].rstrip(".?")
        # "The password is required" and `token = settings.token` hold no secret.
        if len(value) >= 6 and any(c.isdigit() for c in value):
            yield Span(match.start(1), match.start(1) + len(value), "SECRET")
