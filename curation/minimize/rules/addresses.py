"""Street addresses and postcodes.

An address has a core that is little else, such as `14 Elm Road`, `Rua Nova 12` or `PO Box 7`. The
finding then grows over the numbers before it and the flat, town, region and postcode after it.
"""

import re
from collections.abc import Iterator

from headwater.curation.minimize.rules.dates import TEENS, TENS, UNITS
from headwater.curation.minimize.rules.rule import any_of, follows, rule
from headwater.curation.minimize.spans import Span

# Words that end a street's name in English. The plain ones count in lower case too.
_PLAIN = "street road avenue lane boulevard st rd ave blvd ln crescent cres terrace tce pde mews"
_TRAILING = any_of(
    f"{_PLAIN} drive dr court ct place pl way close square sq highway hwy parkway"
    " pkwy circle cir trail row gardens grove hill park walk mews alley plaza loop pike ridge"
    " heights quay wharf esplanade parade crossing junction turnpike expressway freeway causeway"
    " str rise green view vale point landing cove creek run pass path bypass broadway"
)
# Words that open one elsewhere, words that stand apart after it, and endings that are joined to it.
_LEADING = any_of(
    r"rue avenue av\.? avda\.? avenida boulevard bd chemin quai impasse all[ée]e cours place route"
    r" via viale corso piazza piazzetta vicolo largo strada calle carrer carretera ctra\. paseo"
    r" plaza camino rua travessa pra[çc]a estrada alameda ul\.? ulica al\. pl\. n[áa]m\. trg"
    r" jalan οδός λεωφόρος πλατεία ул\.? улица проспект"
)
_APART = any_of(
    r"u\. utca [úu]t útja t[ée]r krt\. rkp\. str\. stra(?:ss|ß)e weg platz allee gate vei tee cesta"
    " ulica terrasse"
)
_JOINED = any_of(
    r"stra(?:ss|ß)e str\. gasse weg platz allee damm ufer straat laan plein gracht kade dreef"
    " singel vej gade str[æa]de v[æa]nget gatan v[äa]gen gr[äa]nd veien vegen gata gaten bakken"
    " katu tie kuja polku braut vegur str[æa]ti"
)
_UNIT = any_of("apt apartment suite ste unit flat floor room building blk block")
_BOX = r"(?:p\.?[ ]?o\.?[ ]?box|post[ ]?box|postbus|postfach|apartado|casilla)"

# What many addresses share, so that a surrogate may keep it.
COMMON_WORDS = (
    rf"{_TRAILING}|{_LEADING}|{_APART}|{_UNIT}|[nsew]|[ns][ew]|north|south|east|west|p|o|po|box|no"
    "|house|apartments|hundred|[ºª]|blk|plot|th|nd|de|del|des|la|the|of|and|corner|号楼?|栋|单元|楼|层|室"
)
STREET_ENDING = re.compile(rf"(?:{_JOINED}|路|街|大道)$")

_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f∆])"
_ANY_WORD = rf"{_LETTER}(?:{_LETTER}|['’-](?={_LETTER})){{0,30}}+"
_PROPER = rf"(?![a-zß-ÿ]|I\b){_ANY_WORD}"
_PARTICLE = any_of(
    "de del della dei di da do dos das du des la le les los el al van von der den ten of upon am im"
    " na nad pod y e"
)
_NAME = rf"(?:(?:{_PARTICLE}[ ]){{0,2}}(?:[dl]['’])?{_PROPER}(?:(?<!\w{{4}})\.(?=[ ]\w))?)"
_NAMES = rf"{_NAME}(?:[ ]{_NAME}){{0,3}}"
_NUMBER = r"\d{1,6}[A-Za-z]?(?:[/-]\d{1,4}[A-Za-z]?)?\b"
_ORDINAL = r"\d{1,3}(?:st|nd|rd|th)"
_ORDINARY = any_of(
    "a an the this that my your his her our their of on in to at by for from and or is was down up"
    " across along per off miles? km blocks? minutes? hours? days? years? times way lane"
    " people cars? mountain off hard"
)
_CORE = re.compile(
    rf"""(?<![\w$£€%./:-])(?:
      {_NUMBER},?[ ](?:(?:{_NAME}|{_ORDINAL})[ ]){{1,4}}(?=[A-Z])(?i:{_TRAILING})\b
        (?<!Hard[ ]Drive)(?<!Flash[ ]Drive)(?<!Wheel[ ]Drive)
        (?:[ ](?:[NS][EW]?|[EW]|North|South|East|West)\b)?
    | {_NUMBER}[ ](?:(?!{_ORDINARY}\b)(?:{_ANY_WORD}|{_ORDINAL})[ ]){{1,2}}?{any_of(_PLAIN)}\b
    | {_NUMBER},?[ ](?i:{_LEADING})[ ]{_NAMES}
    | {_NUMBER},?[ ](?:rue|rua|calle|avenida|chemin|impasse|all[ée]e|quai)
        (?:[ ]{_PARTICLE}){{0,2}}[ ]{_ANY_WORD}
    | (?:(?=[^a-z])(?i:{_LEADING})|ul\.|rue|rua|calle)[ ]{_NAMES},?[ ]{_NUMBER}
    | (?:calle|avenida|paseo|rua)(?:[ ]{_ANY_WORD}){{1,3}},?[ ]{_NUMBER}
    | (?i:flat|apt\.?|apartment)[ ]\d{{1,4}}[A-Z]?(?=,[ ][A-Z])
    | (?![a-z]){_LETTER}{{3,30}}?{_JOINED}[ ]{_NUMBER}
    | {_LETTER}{{3,30}}?(?:stra(?:ss|ß)e|str\.?|gasse|weg|allee|straat)[ ]{_NUMBER}
    | {_NAMES}[ ](?i:{_APART})[ ]{_NUMBER} | {_ANY_WORD}er[ ](?:weg|stra(?:ss|ß)e|platz)[ ]{_NUMBER}
    | (?<=at[ ]){_NAMES},[ ](?:{_NAME}[ ]){{1,2}}(?=[A-Z])(?i:{any_of(_PLAIN)})\b
    | (?:{_PROPER}[ ]){{1,2}}(?:Cottage|Farm|Lodge|Barn|House),[ ](?:{_NAME}[ ]){{1,2}}
        (?=[A-Z])(?i:{any_of(_PLAIN)})\b
    | (?i:plot(?:[ ]no)?|(?:h|house|flat|door)\.?[ ]?no)\.?[ ]?
        \d{{1,4}}(?:[/-]\w{{1,4}}){{0,3}}(?=,)
    | (?i:{_BOX})[ ]\#?{_NUMBER}
    | (?i:(?:psc|unit|cmr)[ ]\d{{1,5}},?[ ]box[ ]\d{{1,5}})
    | (?i:us(?:s|ns|nv|cgc)[ ]\w{{1,30}}(?=,?\s{{1,3}}fpo))
    | (?i:corner[ ]of)[ ](?:\d{{1,5}}[ ]){{0,2}}{_NAMES}(?:[ ]{_NUMBER})?
        \.?[ ](?:and|&)[ ](?:\d{{1,5}}[ ]){{0,2}}{_NAMES}
    )""",
    re.VERBOSE,
)
# Any words beside a number will do, once something else says that this is an address.
_LOOSE = re.compile(
    rf"""(?<![\w$£€%./:-])(?:
      {_NUMBER}[ ]{_NAMES}(?:[ ]{_NUMBER})? | {_NAMES}[ ]{_NUMBER}(?!\.\d)
    | (?:am|im|an[ ]der|auf[ ]der)[ ]{_ANY_WORD}[ ]{_NUMBER}(?=,[ ]\d{{5}})
    | {_NUMBER}(?:[ ](?!{_ORDINARY}\b){_ANY_WORD}){{1,3}}[ ](?:{_NUMBER}|{_TRAILING}\b)
    )""",
    re.VERBOSE,
)
_CUE = any_of(
    "address(?:es)? li(?:ve|ves|ved|ving) resid(?:e|es|ing) located moved staying"
    " (?:send|sent|ship|shipped|deliver|delivered|mail|mailed|return|post) meet"
)
_AT = re.compile(r"(?i)\b(?:at|to|from|is|it['’]?s|now|not|for):? $|[a-z], $")
_HOME = re.compile(r"(?i)\b(?:house|home|place|flat|address)\W{1,3}$")
_IN_LOWER_CASE = re.compile(
    rf"(?<![\w$£€%./:-]){_NUMBER}(?: (?!{_ORDINARY}\b){_ANY_WORD}){{1,2}} {_TRAILING}\b(?!-)"
    r"(?<!point)(?<!pass)(?<!run)(?<!path)(?<!loop)(?<!row)"
)
_ANNOUNCED = re.compile(
    rf"(?i)\b(?:address(?:es)?(?: is| was|:)|{_CUE}\b[^.\n]{{0,32}}(?:\b(?:at|to|on|is|are)|:))"
    r"\s{1,3}(?:\d{1,6} )?$"
)
_CALENDAR = re.compile(
    r"(?i)\b(?:jan(?:uary)?|feb(?:ruary)?|march|april|may|june|july|aug(?:ust)?|sept(?:ember)?"
    r"|october|november|december|\w+day|[ap]m|(?-i:[A-Z]{1,2}[SD]T)|utc|gmt|version|windows|python|step"
    r"|chapter|page|level|room|gate|iphone|in|on|at|by|since|the|top|(?:min|minute|hour|hr|mile|star)s?)\b"
)

_UK = r"[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]?[ ]\d[ABD-HJLNP-UW-Z]{2}"
_CANADA = r"[ABCEGHJ-NPRSTVXY]\d[A-Z][ ]\d[A-Z]\d"
_STATE = any_of(
    "AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE NV NH NJ"
    " NM NY NC ND OH OK OR PA RI SC SD TN TX UT VT VA WA WV WI WY"
)
_CODE = (
    rf"(?:(?i:{_UK}|{_CANADA})|\d{{4}}[ ]?[A-Z]{{2}}|\d\d-\d{{3}}|\d{{3}}[ ]\d\d"
    r"|[AC-FHKNPRTV-Y]\d\d[ ](?=\d{0,3}[A-Z])[A-Z\d]{4}|\d{4,6}(?:-\d{3,4})?)(?![\w@]|[ .-]?\d)"
)
POSTCODE = rf"\b(?:{_CODE}|(?i:{f'{_UK}|{_CANADA}'.replace('[ ]', '')})\b)"
_POSTCODE_WORD = r"(?i:zip|zip[ _]?code|post(?:al)?[ _]?code|pin[ _]?code|eircode|plz)"
_POSTCODE = re.compile(
    rf"\b((?i:{_UK})|{_CANADA})\b(?<![0-9](?i:st|nd|rd|th))"
    rf"|[a-z],? {_STATE} (\d{{5}}(?:-\d{{4}})?)\b"
    rf"|\b{_POSTCODE_WORD}(?: is| was| to|[:=\"' ]){{1,4}}({POSTCODE}|\d{{3}}\b"
    r"|[A-Z]\d\d ?[A-Z\d]{4}\b)"
)

_FLAT = (
    rf"(?:(?:(?i:{_UNIT})\.?[ ]?\#?|\#)(?:{_NUMBER}|[A-Z]\d{{0,3}}\b)"
    r"|\d\d?[ºª](?:[ ]?[A-Z]\b)?)"
)
_BREAK = r"(?:[ ]{0,2}[,\n](?:[\s,>*|?•]){0,8})"
_TOWN = rf"{_PROPER}(?:[ ]{_NAME}){{0,3}}(?:[ ]\({_NAMES}\))?"
_BEFORE = re.compile(
    rf"(?:(?<![\w.$-])\d{{1,6}}[ ]|\b{_FLAT}(?:{_BREAK}|[ ])|\b(?:Blk|Block|Van|Am)[ ]){{1,2}}$",
    re.VERBOSE,
)
_AFTER = re.compile(
    rf"""
      \.?(?:{_BREAK}|[ ]){_FLAT}
    | \.?(?:{_BREAK}|[ ]){_CODE}(?:[ ]{_TOWN})?
    | [ ]\d{{1,3}}(?=[ ]\#) | {_BREAK}{_ORDINAL}[ ]{_NAMES}
    | (?:{_BREAK}|[ ])(?i:[adf]po[ ]a[aep])\b
    | \.?{_BREAK}{_TOWN}(?=[ ]?(?:[,.;!?)\n]|$|\d)
        |[ ](?:and|by|on|for|after|before|in|if|so|but|please)\b)
    | {_BREAK}(?!{_POSTCODE_WORD})(?:{_ANY_WORD}(?:[ ]{_ANY_WORD}){{0,2}}|\d{{1,3}})
        (?=(?:{_BREAK}(?:\w{{2,20}}[ ]){{1,2}}|\s{{1,3}}){_CODE})
    """,
    re.VERBOSE,
)
_CONFIRMING = re.compile(rf"\.?(?:{_BREAK}|[ ])(?!(?i:room|floor|unit)|\#){_FLAT}", re.VERBOSE)
_ENDS_IN_CODE = re.compile(rf"[,\n][^,\n]*(?:(?<!\d)(?!(?:19|20)\d\d\b)\d{{4,6}}|{_UK}|{_CANADA})$")
_ARTICLE, _NOUN = re.compile(r"(?i)\b(?:the|an?) $"), re.compile(r" [A-Z][a-z]")
_MAX_PARTS = 7

# Four decimals are ten metres. A list of numbers in code has more than two, or square brackets.
_COORDINATES = re.compile(
    r"(?<![\w.\[-])(?<!\d, )(?<!\d,)-?[1-8]?\d(?<!\b0)\.\d{4,8}, ?-?(?:1[0-7]|\d)?\d\.\d{4,8}"
    r"(?!\d|, ?-?\d|\])"
)
COUNT = any_of(" ".join([*UNITS, *TEENS, *TENS, "hundred"]))
_SPELT_OUT = re.compile(
    rf"(?i)\b{COUNT}(?:[ -](?:{COUNT}|oh|and)){{0,4}}"
    rf"(?: (?!{_ORDINARY}\b){_ANY_WORD}){{1,3}}?"
    rf" {any_of(_PLAIN + ' close drive court way place grove gardens')}\b"
)
_CHINESE = re.compile(
    r"(?:(?![是到在址往至])[\u4e00-\u9fff]){2,24}(?:路|街|大道|巷|弄) ?\d{1,5} ?号"
    r"(?:[\u4e00-\u9fff]{0,8}?\d{1,5}(?:号楼|栋|单元|楼|层|室)){0,4}"
)


@rule(
    "ADDRESS",
    trigger=rf"\p{{Nd}}[A-Za-z]?,? (({_PARTICLE} )*(.[\'’])?[^a-z\s]\S* )+(?i:{_TRAILING})\b"
    rf"|\p{{Nd}}[A-Za-z]? (\S+ ){{1,2}}{any_of(_PLAIN)}\b|(?i)\p{{Nd}}[a-z]?,? {_LEADING} "
    rf"|({_JOINED}|str| {_APART}|box|postbus|postfach|apartado|casilla) #?\p{{Nd}}"
    rf"|(^|[^a-z]){_LEADING} (?-i:(({_PARTICLE} )*(.['’])?[^a-z\s]\S* )+)\p{{Nd}}|corner of|fpo"
    rf"|(at .*|cottage|farm|lodge|barn|house), .* {any_of(_PLAIN)}\b"
    r"|calle|avenida|paseo|rua |(flat|apt\.?|apartment|plot|no\.?) ?\p{Nd}",
)
def addresses(text: str) -> Iterator[Span]:
    for match in _CORE.finditer(text):
        # "the 4 Port Drive Dock" is a product.
        if not (follows(_ARTICLE, text, match.start()) and _NOUN.match(text, match.end())):
            yield _extend(text, match)


@rule(
    "ADDRESS",
    trigger=rf"(?i)\b{_CUE}\b[^.]*\p{{Nd}}|\b{_UNIT}\.? ?#?(\p{{Nd}}|(?-i:[A-Z])\d*\b)"
    r"|\p{Nd}(?s:.*)[,\n][^,\n]*(\p{Nd}{4}|\d[A-Z]? \d[A-Z])",
)
def unusual_addresses(text: str) -> Iterator[Span]:
    """Find words beside a number, where a cue, a flat or a postcode marks them as an address."""
    for match in _LOOSE.finditer(text):
        if not _CALENDAR.search(match[0]):
            span = _extend(text, match)
            rest = text[match.end() : span.end]
            if (
                follows(_ANNOUNCED, text, match.start(), 64)
                or _CONFIRMING.match(text, match.end())
                or (_ENDS_IN_CODE.search(rest) and re.search(_LETTER, rest))
            ):
                yield span


@rule("ADDRESS", trigger=rf"\p{{Nd}}[A-Za-z]? (\S+ ){{1,2}}{_TRAILING}\b")
def addresses_in_lower_case(text: str) -> Iterator[Span]:
    for match in _IN_LOWER_CASE.finditer(text):
        if follows(_AT, text, match.start()) and not _CALENDAR.search(match[0]):
            yield _extend(text, match)


@rule("ADDRESS", trigger=r"\.\p{Nd}{4,8}, ?-?\p{Nd}|\p{Nd} ?号")
def coordinates_and_chinese_addresses(text: str) -> Iterator[Span]:
    for pattern in (_COORDINATES, _CHINESE):
        yield from (Span(*match.span(), "ADDRESS") for match in pattern.finditer(text))


@rule("ADDRESS", trigger=rf"(?i)\b{COUNT} (\S+ ){{1,3}}{_TRAILING}\b")
def spelt_out_addresses(text: str) -> Iterator[Span]:
    for match in _SPELT_OUT.finditer(text):
        is_announced = follows(_ANNOUNCED, text, match.start(), 64)
        is_announced |= follows(_AT, text, match.start()) or follows(_HOME, text, match.start())
        if is_announced and not _CALENDAR.search(match[0]):
            yield _extend(text, match)


@rule("POSTCODE", trigger=rf" [A-Z]{{2}} \p{{Nd}}{{5}}|{_POSTCODE_WORD}|(?i)\d[A-Z]? \d[A-Z]")
def postcodes(text: str) -> Iterator[Span]:
    yield from (Span(*m.span(m.lastindex or 0), "POSTCODE") for m in _POSTCODE.finditer(text))


def _extend(text: str, core: re.Match[str]) -> Span:
    start, end = core.span()
    if before := _BEFORE.search(text, max(0, start - 40), start):
        start = before.start()
    for _ in range(_MAX_PARTS):
        if not (part := _AFTER.match(text, end)):
            break
        end = part.end()
    return Span(start, end, "ADDRESS")
