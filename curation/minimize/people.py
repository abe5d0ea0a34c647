"""Decide which words a tagger should read, and which of its findings are people's names.

Taggers confuse people with dishes, goods and firms, and miss names that are in lower case.
"""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from headwater.curation.minimize.lexicon import (
    NOBODY,
    WORD,
    Lexicon,
    given_names,
    is_listed,
    surnames,
)
from headwater.curation.minimize.rules.dates import RELATIVES
from headwater.curation.minimize.rules.numbers import IMPERSONAL
from headwater.curation.minimize.rules.rule import follows
from headwater.curation.minimize.spans import Span

_STAFF = "(?:agent|adviser|advisor|driver|courier|engineer|technician|rep|colleague|manager|boss)"
_ANNOUNCEMENT = re.compile(
    r"\b(?:(?:[Mm]rs?|Ms|Miss|Dr|Prof)\.?|I['’]m|I am|Dear|named|(?i:this is|goes by"
    r"|(?:thanks|thx|regards|cheers),?|(?:hi|hiya|hello|hey),? it['’]?s"
    rf"|(?:my|y?our) (?:\w+ )?(?:{RELATIVES}|{_STAFF}),?|(?:spoke|talked|speaking|chatted|thanks)"
    r" (?:to|with))) "
)
_ANNOUNCED = re.compile(_ANNOUNCEMENT.pattern + "$")
_SIGNATURE = re.compile(r"(?:^|[.!?] |\s)[-–—~/] ?$")
_ACTS = re.compile(
    r"(?:,? (?:from|in|at) (?:your|the)(?: \w+){1,3})? (?:said|says|told|promised|called|rang)\b"
)
_BEFORE_A_THING = re.compile(
    r"(?i)(?:\b(?:an?|the|some|recipes? for|make|cook|eat|during|how to|whose|\d{1,2}x?) |#\d+: )$"
)
_AFTER_A_SURNAME = re.compile(r" (?:family|household|residence|account|case|file|order|booking)\b")
_ARTICLE = re.compile(
    r"(?i)\b(?:the|an?|my|your|pa(?:y|id) (?:with|by|via)|play(?:ing)?|(?:bought|shop) at) $"
)
_TITLED = re.compile(rf"\b(?:Mrs?|Ms|Miss|Dr|Prof|named|Dear|Regards,|{RELATIVES})\.? $")
_WHO = re.compile(r" (?:who|that|I|you|we|from|in|at)\b")
_SOFTWARE = {"alexa", "siri", "cortana", "claude", "gemini", "jenkins", "kafka", "django", "authy"}
_LABELLED = re.compile(rf"(?i)(?:^|: |\b(?:id|to|from) |(?:{IMPERSONAL}) )$")
_BULLET = re.compile(r"(?m)^ *(?:[-*•]|\d+[.)]) *$")
# A tagger may take a sentence's first word for part of the full name that follows it.
_LEAD_IN = re.compile(r"(?:Ask|Call|Contact|Dear|Email|Hello|Hi|Meet|Tell|Text|Thanks?) (?=\S+ \S)")
_WORD_BEFORE = re.compile(r"(?<![\w'’])([^\W\d_]{2,})([ -])$")
_WORD_AFTER = re.compile(r"([ -])([^\W\d_]{2,24})\b")
_POSSESSIVE = re.compile(r"(?<=\w)['’]s$")
# Signs of a writer whose capitals say little.
_INFORMAL = re.compile(
    r"\A\W*[a-z]|(?<!\.\w)[.!?] [a-z]|\bi\b(?![.)])|\bim\b|(?<!\S)[@#][A-Za-z]|[A-Z]{3} [A-Z]{3}"
    r"|\A[^\n]{0,280}[^\s.?:\"”)]\s*\Z|!!|\b(?i:lol|omg|pls)\b"
)
UNSURE = ""  # the type of a span that one tagger took for a person, on too little evidence
_LIKELY, _SURE, _CERTAIN = 0.7, 0.9, 0.99  # a tagger's probabilities


class Sentence(NamedTuple):
    text: str
    is_informal: bool  # of the whole text that it is from


def is_informal(text: str) -> bool:
    return _INFORMAL.search(text) is not None


def may_hold_a_name(sentence: str, lexicon: Lexicon, people_only: bool) -> bool:
    """Return whether a sentence has a word that a cased tagger could take for a name."""
    words = WORD.findall(sentence)
    if not lexicon or not words:
        return bool(words)
    if lexicon.is_ordinary(first := words[0].lower()) and first not in given_names():
        words = words[1:]  # it has its capital because it opens the sentence
    capitalized = [word.lower() for word in words if word != "I" and not word.islower()]
    if people_only and not _ANNOUNCEMENT.search(sentence):
        return any(map(lexicon.may_be_a_name, capitalized))
    return bool(capitalized)


def doubts(sentence: Sentence, found: Sequence[Span], lexicon: Lexicon) -> list[Span]:
    """Return the words that may yet be names, each with the type of the entity that it is in."""
    doubted = []
    for match in WORD.finditer(sentence.text):
        word, lower, start = match[0], match[0].lower(), match.start()
        types = {span.type for span in found if span.start <= start < span.end}
        if "PERSON" in types or len(word) < 3 or lower in NOBODY:
            continue
        is_given, is_strange = lower in given_names(), not lexicon.is_ordinary(lower)
        is_capitalized = word != lower and (is_strange or is_given or start > 0)
        if (
            UNSURE in types
            or (sentence.is_informal and (is_strange or is_capitalized))
            or (is_given and (is_strange or (is_capitalized and start > 0 and not types)))
            or ((is_given or is_capitalized) and _is_announced(sentence.text, *match.span()))
            or not lexicon
        ):
            doubted.append(Span(*match.span(), min(types, default="")))
    return doubted


def is_plainly_a_name(text: str, word: Span, lexicon: Lexicon) -> bool:
    """Return whether a doubted word is a name whatever the taggers say, as in "our son Will"."""
    value, after = text[word.start : word.end], _WORD_AFTER.match(text, word.end)
    lower = value.lower()
    if after and lexicon.is_rare_name(lower) and _goes_with(after[2], value, None, lexicon):
        return True
    is_strange = bool(lexicon) and not lexicon.is_ordinary(lower)
    if is_listed(lower):
        looks_like_one = value.istitle() or is_strange
    else:
        looks_like_one = is_strange and not word.type and (value.istitle() or not after)
    return looks_like_one and lower not in _SOFTWARE and _is_announced(text, word.start, word.end)


def is_person(
    sentence: Sentence, span: Span, score: float, is_seconded: bool, lexicon: Lexicon
) -> bool:
    """Judge a tagged span. `is_seconded` says that another tagger took it for a person too."""
    text = sentence.text
    words = [word.lower() for word in WORD.findall(text[span.start : span.end])]
    if not lexicon or NOBODY.issuperset(words):
        return not lexicon and span.type == "PERSON"
    is_given, is_capitalized = words[0] in given_names(), text[span.start].isupper()
    is_announced = _is_announced(text, span.start, span.end)
    has_article = follows(_ARTICLE, text, span.start) and not _WHO.match(text, span.end)
    possible = list(map(lexicon.may_be_a_name, words))
    if span.type != "PERSON":
        is_rare = lexicon.is_rare_name(words[0]) and all(possible) and len(words) <= 3
        return (is_announced and is_given) or (is_rare and not has_article)
    if is_announced:
        return any(possible) or (is_capitalized and follows(_TITLED, text, span.start))
    if _AFTER_A_SURNAME.match(text, span.end):
        return True
    if (
        (has_article and len(words) == 1)
        or _is_a_code(sentence, span)
        or _SOFTWARE.issuperset(words)
    ):
        return False
    strange = [not lexicon.is_ordinary(word) for word in words if len(word) > 1] or [False]
    if (is_given and strange[0]) or (len(words) > 1 and all(strange) and score > _CERTAIN):
        return True
    if follows(_BEFORE_A_THING, text, span.start):
        return False
    if score > _SURE and (is_seconded or (sentence.is_informal and is_capitalized)):
        return True
    if len(words) > 1 and is_capitalized:
        return any(possible) and (score > _LIKELY or all(possible))
    if not is_capitalized and not any(strange) and not (is_given and len(words[0]) > 3):
        return False
    is_likely = score > (0.5 if sentence.is_informal and any(strange) else _LIKELY)
    return any(possible) and is_likely and not follows(_BULLET, text, span.start, 8)


def whole_name(text: str, span: Span, lexicon: Lexicon) -> Span:
    """Trim or extend a span to its name. Taggers often take a part of a double-barrelled one."""
    lead_in = _LEAD_IN.match(text, span.start, span.end)
    possessive = _POSSESSIVE.search(text, span.start, span.end)
    start = lead_in.end() if lead_in else span.start
    end = possessive.start() if possessive else span.end
    name = text[start:end]
    before = _WORD_BEFORE.search(text, max(0, start - 24), start)
    if before and _goes_with(before[1], name, None if before[2] == "-" else given_names(), lexicon):
        start = before.start()
    if after := _WORD_AFTER.match(text, end):
        is_unfinished = after[1] == "-" or name.lower() in given_names()
        if _goes_with(after[2], name, None if is_unfinished else surnames(), lexicon):
            end = after.end()
    return Span(start, end, "PERSON")


def _is_a_code(sentence: Sentence, span: Span) -> bool:
    """Return whether one word in capitals is an airport, a booking or the like, and no shouting."""
    text, word = sentence.text, sentence.text[span.start : span.end]
    if not (word.isupper() and word.isalpha()) or (len(word) > 3 and is_listed(word.lower())):
        return False
    return not sentence.is_informal or follows(_LABELLED, text, span.start)


def _goes_with(word: str, name: str, among: Set[str] | None, lexicon: Lexicon) -> bool:
    """Return whether the word beside a name is part of it. With `among`, it must be one of them."""
    lower = word.lower()
    is_alike = bool(lexicon) and word[0].isupper() == name[0].isupper() and lower not in NOBODY
    return is_alike and not lexicon.is_ordinary(lower) and (among is None or lower in among)


def _is_announced(sentence: str, start: int, end: int) -> bool:
    is_signature = len(sentence) - end < 2 and follows(_SIGNATURE, sentence, start, 4)
    is_list_item = start <= 2 and sentence[start].isupper()
    is_signature &= not is_list_item or sentence[start:end].lower() in given_names()
    return is_signature or follows(_ANNOUNCED, sentence, start) or bool(_ACTS.match(sentence, end))
