"""Tell a public figure from a private person. In doubt, a name is private."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from headwater.curation.minimize.rules.dates import RELATIVES
from headwater.curation.minimize.rules.rule import any_of, follows
from headwater.curation.minimize.spans import Findings, Span, words_of
from headwater.settings.minimize import DIRECT_TYPES

_ACQUAINTANCE = any_of(
    "boss colleague co-?worker neighbou?r landlord tenant roommate flatmate manager teacher doctor"
    " therapist lawyer client patient student employee assistant agent ex fianc[ée]e? classmate"
)
_CLOSE = rf"(?:my|our|your) (?:[\w-]+ ){{0,2}}(?:{RELATIVES}|{_ACQUAINTANCE})"
_ADDRESSED = re.compile(
    rf"(?i)\b(?:I['’]?m|I am|name(?: is|['’]s|:)|call me|{_CLOSE}(?:,| is| named| called)?"
    r"|dear|hi|hello|hey|thanks|thank you|regards|sincerely|cheers|signed[,:]|cc:?|e-?mail|contact"
    r"|mrs?\.?|ms\.?),?\s{1,3}$"
)
_INTRODUCED = re.compile(rf"(?i)(?:,| is| was| \() ?{_CLOSE}\b| and (?:I|me)\b")

_ROLE = any_of(
    "president senator governor congress(?:wo)?man minister chancellor emperor empress king queen"
    " prince princess pope saint general admiral pharaoh sultan tsar prophet philosopher poet"
    " novelist playwright composer painter sculptor singer rapper songwriter actor actress comedian"
    " filmmaker physicist mathematician economist astronomer explorer inventor historian author"
    " quarterback striker guitarist drummer character god goddess"
)
_CREDITED = re.compile(
    rf"(?i)\b(?:{_ROLE}s?,?|starring|biography of|style of|reign of"
    r"|(?:directed|composed|painted|sung|performed|played|portrayed|voiced|invented|discovered"
    r"|founded|coined|novels?|books?|poems?|songs?|albums?|films?|plays?|works?) by) \W?$"
    r"|[\"”] by $"
)
_GOODS = re.compile(
    r"(?i)(?: (?:corner|box|lego|signed|live|\d\w*))? "
    + any_of(
        "shirt jersey playlist album audiobook novel biography film movie documentary podcast key"
        " concert tour poster vinyl figure doll costume perfume lipstick grill hoover kettle sofa"
        " armchair bookcase mattress lamp jacket dress handbag trainers sneakers boots sponge pizza"
        " salad sauce cocktail bed collection range edition suite skin"
    )
    + r"s?\b(?! (?:for|to|on) me)"
)
_BOUGHT = re.compile(r"(?i)\b(?:pre-?ordered|refund on|installed|downloaded|storm|hurricane) $")
_LIFE_DATES = re.compile(r" \((?:c\. )?\d{3,4} ?(?:BCE?)? ?[-–]")
_PUBLIC_LIFE = re.compile(
    rf"(?i)\b(?:{_ROLE}|"
    + any_of(
        "film movie sitcom series episode season album song band novel trilogy poem opera musical"
        " symphony broadway hollywood billboard oscar grammy emmy nobel award championship olympic"
        " league nba nfl mlb fifa world_cup touchdown election parliament congress senate"
        " presidential dynasty empire throne century war battle revolution treaty bible biblical"
        " myth mythology theorem theory starred sang portrayed famous celebrity music artist"
        " hip-hop rap jazz lyrics comic cartoon fictional television literature fairy_tale"
    )
    + r")s?\b"
)
_PRIVATE_LIFE = re.compile(
    rf"(?i)\b(?:{_CLOSE}|patient|customer|client|employee|tenant|colleague|account|invoice"
    r"|appointment|diagnosed|home address|phone number|salary|meeting|refund|my order)\b"
)
_FIRST_HAND = re.compile(
    r"(?i)\b(?:I(?!['’]d|['’]m sorry| (?:think|believe|recommend|suggest|would|might|like|love"
    r"|enjoy|prefer|mean))|my(?! fav)|our|we|(?<!tell )(?<!give )me)\b"
)
_SENTENCE_BREAK = re.compile(r"[.!?] |\n")
_REACH = 200  # characters on either side of a name


def mark_public_figures(texts: Sequence[str], findings: Findings) -> Findings:
    """Retype public figures' names as PUBLIC_PERSON, and their birth dates as DATE.

    A name is public or private throughout a record, and a surname goes with its full name.
    """
    mentions = [
        (text, span, text[span.start : span.end])
        for text, spans in zip(texts, findings, strict=True)
        for span in spans
        if span.type == "PERSON"
    ]
    if not mentions:
        return findings
    private = {name for text, span, name in mentions if _is_addressed(text, span)}
    public = {name for text, span, name in mentions if _is_famous(name) or _names_goods(text, span)}
    identifying = {*DIRECT_TYPES} - {"PERSON", "BIRTH_DATE"}
    impersonal = not (
        any(span.type in identifying for spans in findings for span in spans)
        or any(map(_PRIVATE_LIFE.search, texts))
    )
    if impersonal:
        public |= {name for text, span, name in mentions if _reads_as_public(text, span)}
    private_words = {word for name in private for word in words_of(name)}
    public_words = {word for name in public - private for word in words_of(name)}

    def marked(text: str, span: Span) -> Span:
        if span.type == "PERSON":
            words = set(words_of(text[span.start : span.end]))
            if words <= public_words and not words <= private_words:
                return span._replace(type="PUBLIC_PERSON")
        elif span.type == "BIRTH_DATE" and impersonal and public and not private:
            return span if _is_first_hand(text, span) else span._replace(type="DATE")
        return span

    return [[marked(text, s) for s in spans] for text, spans in zip(texts, findings, strict=True)]


def _is_addressed(text: str, name: Span) -> bool:
    """Return whether the person is spoken to, or is an acquaintance. This outweighs fame."""
    return follows(_ADDRESSED, text, name.start) or bool(_INTRODUCED.match(text, name.end))


def _is_famous(name: str) -> bool:
    words = _plain_words(name)
    shorter = [(words[0], words[-1]), words[:2]] if len(words) > 2 else []
    return not _famous().isdisjoint([words, *shorter])


def _names_goods(text: str, name: Span) -> bool:
    """Return whether a name says which product is meant, as in "the Billy bookcase"."""
    last_word = text.rfind(" ", name.start, name.end)
    is_bought = follows(_BOUGHT, text, name.start) or text.startswith("Storm ", name.start)
    return is_bought or any(_GOODS.match(text, end) for end in (name.end, last_word) if end >= 0)


def _reads_as_public(text: str, name: Span) -> bool:
    """Return whether this name's own sentence ties it to public life."""
    if follows(_CREDITED, text, name.start) or _LIFE_DATES.match(text, name.end):
        return True
    return bool(_PUBLIC_LIFE.search(_around(text, name))) and not _is_first_hand(text, name)


def _is_first_hand(text: str, span: Span) -> bool:
    """Return whether the writer refers to themselves in the same sentence."""
    return _FIRST_HAND.search(_around(text, span)) is not None


def _around(text: str, span: Span) -> str:
    """Return the rest of a span's sentence."""
    before = _SENTENCE_BREAK.split(text[max(0, span.start - _REACH) : span.start])[-1]
    return f"{before} {_SENTENCE_BREAK.split(text[span.end : span.end + _REACH])[0]}"


def _plain_words(name: str) -> tuple[str, ...]:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    words = words_of("".join(letters))
    return tuple(word for word in words if len(word) > 1 and word not in ("jr", "sir", "dr"))


@cache
def _famous() -> set[tuple[str, ...]]:
    lines = files(__package__).joinpath("public_figures.txt").read_text("utf-8").splitlines()
    names = [name for line in lines if not line.startswith("#") for name in line.split(",")]
    alone = re.findall(r"\*(\w+)", " ".join(names))
    whole = [words for words in map(_plain_words, names) if len(words) > 1]
    return {*whole, *(words[-2:] for words in whole), *map(_plain_words, alone)}
