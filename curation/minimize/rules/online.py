"""IP addresses, links, handles and the user names in paths."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from headwater.curation.minimize.rules.rule import any_of, follows, rule
from headwater.curation.minimize.spans import Span

_IP = re.compile(
    r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"
    r"|(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:])",
    re.ASCII | re.IGNORECASE,
)
_RESOLVERS = {
    "1.0.0.1", "1.1.1.1", "1.2.3.4", "4.2.2.1", "4.2.2.2", "8.8.4.4", "8.8.8.8", "9.9.9.9",
    "149.112.112.112", "208.67.220.220", "208.67.222.222", "2001:4860:4860::8844",
    "2001:4860:4860::8888", "2606:4700:4700::1001", "2606:4700:4700::1111",
}  # fmt: skip
_DOCUMENTATION = [
    ip_network(n) for n in ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32")
]
_VERSION = re.compile(
    r"(?:\b(?:version|ver|v|release|build|section|firmware|app is|updat(?:e|ed|ing)(?: to)?)"
    r"\W{0,3}|==)$",
    re.IGNORECASE,
)
_SOMEONES = re.compile(r"\b(?:my|his|her|their|our|logged|login|signed)\b[^.\n]*$", re.IGNORECASE)

_SITES = any_of("com org net edu gov io co me dev app info blog uk de fr es it nl ca au in")
_URL = re.compile(
    rf"(?<![\w@./-])(?:https?://|www\.|(?:[a-z0-9-]{{1,63}}\.){{1,4}}{_SITES}(?![\w(-]))"
    r"[^\s<>\"'`()\[\]{}|\u3000-\u9fff]*+"
)
_PROFILE = re.compile(
    r"""
      (?:^|[/.])(?:
          linkedin\.com/(?:in|pub)/ | t\.me/ | wa\.me/ | paypal\.me/ | venmo\.com/ | calendly\.com/
        | about\.me/ | linktr\.ee/ | orcid\.org/ | (?:drive|docs|photos)\.google\.com/
        | (?:facebook|fb|instagram|twitter|x)\.com/(?!help|about|policies|settings|login|search)
        | (?:github|gitlab)\.com/(?=[\w-]+/?$)
      )\w
    | /(?:~|@|u/|users?/(?=\d+/\w)|user/|people/|profile/)[\w.-]{2}
    | [?&](?:e?mail|user(?:name|_?id)?)=[^&$]{4}
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PERSONAL_SITE = re.compile(
    r"\b(?:my|his|her)(?: \w+)? (?:web ?site|site|blog|portfolio|home ?page|page|profile|cv|resume)"
    r"\b[^.\n]{0,20}$",
    re.IGNORECASE,
)

_MENTION = re.compile(
    r"(?<![\w@./\\=:-])(?:@|u/)([A-Za-z_]\w{1,29}+(?:(?:\.|-(?=[A-Z\d]))\w{1,29}+){0,2}+)(?![(/@-])"
)
_KEYWORDS = re.compile(
    r"(?i)param|returns?|throws|see|author|since|deprecated|override|test|media|import|apply|echo"
    r"|keyframes|mixin|include|interface|property|type|example|latest|everyone|here|all|channel"
    r"|(?:static|class|abstract)method|dataclass|autowired|component|user(?:name)?|mentions?"
)
_CODE = re.compile(r"```(?:(?!```).)*+(?:```)?|`[^`\n]{1,200}`", re.DOTALL)
_DECORATED = re.compile(r"[ \t]*+\n\s{0,40}(?:@|(?:def|class|async|public|private|fun|export) )")
_DECORATOR = re.compile(
    r"(?:pytest|app|functools|torch|click|dataclasses|router|mock|tf|abc|typing|contextlib|api|bot"
    r"|client|unittest|numba|jax)\.\w+"
)
_HOME = re.compile(
    r"(?:(?<![\w.])/(?:home|Users)/|\b[A-Za-z]:\\{1,2}Users\\{1,2})"
    r"(?!(?i:user(?:name)?|your\w*|me|name|runner|ubuntu|admin|pi|public|shared|default|app|node"
    r"|ec2-user|jovyan)\b)(\w[\w.-]{1,30}\w)"
)


@rule("IP_ADDRESS", "RESERVED_IP", trigger=r"(\d+\.){3}\d|:[[:xdigit:]]*:[[:xdigit:]]")
def ip_addresses(text: str) -> Iterator[Span]:
    for match in _IP.finditer(text):
        try:
            address = ip_address(match[0])
        except ValueError:
            continue
        if not follows(_VERSION, text, match.start(), 16):
            personal = _is_routed(address) or (
                any(address in network for network in _DOCUMENTATION)
                and follows(_SOMEONES, text, match.start())
            )
            yield Span(*match.span(), "IP_ADDRESS" if personal else "RESERVED_IP")


def _is_routed(address: IPv4Address | IPv6Address) -> bool:
    special = address.is_multicast or address.is_reserved or str(address) in _RESOLVERS
    return address.is_global and not special


@rule("PERSONAL_URL", "URL", trigger=rf"https?://|www\.|[a-z0-9-]\.{_SITES}\b")
def links(text: str) -> Iterator[Span]:
    for match in _URL.finditer(text):
        link = match[0].rstrip(".,;:!?*")
        personal = _PROFILE.search(link) or follows(_PERSONAL_SITE, text, match.start(), 60)
        yield Span(match.start(), match.start() + len(link), "PERSONAL_URL" if personal else "URL")


@rule("HANDLE", trigger=r"@[A-Za-z_]|\bu/")
def handles(text: str) -> Iterator[Span]:
    prose = _CODE.sub(lambda code: " " * len(code[0]), text)
    for match in _MENTION.finditer(prose):
        is_code = _KEYWORDS.fullmatch(match[1]) or _DECORATOR.fullmatch(match[1])
        if not is_code and not _DECORATED.match(text, match.end()):
            yield Span(*match.span(), "HANDLE")


@rule("HANDLE", trigger=r"/home/|[/\\]Users[/\\]")
def home_folders(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(1), "HANDLE") for match in _HOME.finditer(text))
