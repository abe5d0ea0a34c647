"""Dates, dates of birth and ages."""

import re
from collections.abc import Iterator, Sequence

from headwater.curation.minimize.rules.rule import any_of, follows, rule
from headwater.curation.minimize.spans import Findings, Span

MONTH = any_of(
    "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)?"
    " sep(?:t|tember)? oct(?:ober)? nov(?:ember)? dec(?:ember)?"
)
ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth"
    " fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth"
)
_DAY = rf"(?:[0-3]?\d(?:st|nd|rd|th)?|(?:twenty[ -]|thirty[ -])?{any_of(ORDINALS)})"
_YEAR = r"(?:1[5-9]|20)\d\d"
_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_FULL_DATE = rf"""
    (?: {_YEAR}[-/.][01]?\d[-/.][0-3]?\d (?:[ T][0-2]\d:\d\d(?::\d\d)?)?
      | [0-3]?\d[-/][0-3]?\d[-/](?:{_YEAR}|\d\d) | [0-3]?\d\.[01]?\d\.{_YEAR}
      | {_DAY}(?:[ ]of[ ]|[ -]){MONTH}\b(?:\.?,?[ -]{_YEAR}|[ ]'?[03-9]\d\b(?!:))?
      | {MONTH}\.?[ ](?:{_YEAR}|(?:the[ ])?{_DAY}\b(?:,?[ ](?:{_YEAR}|'?[3-9]\d\b))?)
    )"""
_DATE = re.compile(
    rf"(?<![\w$£€#./-])(?:{_FULL_DATE}|{_WEEKDAY}|(?:19|20)\d\d(?:s\b)?)(?![\w%]|[.,/-]\d)",
    re.VERBOSE | re.IGNORECASE,
)
_BIRTH = r"(?:born|birth|(?<!a[ ])birth[ _]?da(?:y|te)|b-?day|d\.?o\.?b)"
_BIRTH_DATE = re.compile(
    rf"(?:\b|_){_BIRTH}\b[^\d\n.;]{{0,24}}?[.:]?\s{{0,3}}"
    rf"(?<!\w)({_FULL_DATE}|\d\d?[. ]\d\d?[. ](?:{_YEAR}|\d\d)|{_YEAR})(?!\w)",
    re.VERBOSE | re.IGNORECASE,
)
_BORN_ELSEWHERE = any_of(
    "geboren geburts(?:datum|tag) nac[íi] nacid[oa] nacimiento née?_le naissance 出生 生日 जन्म"
)
ANY_DATE = (
    rf"(?:{_FULL_DATE}|{_YEAR}年[01]?\d月[0-3]?\d[日号]"
    rf"|[0-3]?\d(?:\.|er|[ ]de)?[ ][^\s\d]{{3,10}}(?:[ ]de)?[ ]{_YEAR})"
)
_FOREIGN_BIRTH_DATE = re.compile(
    rf"{_BORN_ELSEWHERE}[^\d\n.;]{{0,24}}?({ANY_DATE})|(?<!\d)({ANY_DATE})[ ]?{_BORN_ELSEWHERE}",
    re.VERBOSE | re.IGNORECASE,
)
_LABEL = re.compile(r"(?i)(?!born|birth of)")
_LONG_AGO = re.compile(r"\b1[5-8]\d\d\b")
_SOMEONE_CLOSE = re.compile(r"(?i)\b(?:I|we|my|our|you|your|patient|customer|client)\b[^.\n]*$")

UNITS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEENS = ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"]
TEENS += ["eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_UNIT, _TEEN, _TEN = (any_of(" ".join(words)) for words in (UNITS, TEENS, TENS))
_HUNDRED = rf"(?:a|one)[ -]hundred(?:[ -](?:and[ -])?(?:{_TEEN}|{_UNIT}))?"
_NUMBER = rf"(?:{_HUNDRED}|1[01]\d|[1-9]\d?|{_TEN}(?:[ -]{_UNIT})?|{_TEEN}|{_UNIT})"
YEARS_OLD = r"[ -]?(?:(?:years?|yrs?)[ -](?:old|of[ ]age)|y/?o\b|y\.o\.)"
RELATIVES = any_of(
    "son daughter kid child baby toddler mother mom mum father dad wife husband partner boyfriend"
    " girlfriend brother sister grand(?:mother|father|ma|pa|son|daughter) aunt uncle cousin niece"
    " nephew friend spouse fianc[ée]e? ex hubby nan gran granny bro sis stepson stepdaughter"
)
_SUBJECT = (
    rf"(?:I['’]?m|I[ ](?:am|was|turn)|s?he['’]s|(?:s?he|who|my[ ]{RELATIVES})[ ](?:is|was)"
    r"|turn(?:ed|ing|s))"
)
_AGE = re.compile(
    rf"""
      (?<![\w.,$/-])(?<!to[ ])({_NUMBER}){YEARS_OLD}(?!s)
    | \b{_SUBJECT}
      [ ](?:(?:only|now|just|almost|nearly)[ ])?(?!one\b)({_NUMBER})
      (?!(?<=hundred)[ ]and[ ](?:{_TEEN}|{_UNIT})\b)
      (?=[ ]?(?:[,.;!?)](?!\d)|$|(?:and|but|now|so|when|with|next|last|this|today|in)\b))
    | (?:\baged|\bage[ ]?[:=]|\b(?:my|his|her)[ ]age[ ]is|\bat[ ](?:the[ ])?age(?:[ ]of)?)
      [ ]?({_NUMBER})\b
      (?![ ]?(?:[-–+%]|to\b|months|weeks|days|years(?![ ]old)|(?:and|or)[ ](?:\d|o|u)))
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_THING = any_of(
    "house home building car truck tree dog puppy cat kitten horse laptop computer phone company"
    " whiske?y wine scotch roof furnace tradition law code(?:base)? project book bug record"
)
_THING_BEFORE = re.compile(rf"(?i)\b(?:{_THING}|it|that)(?: is| was|['’]s)(?: \w+)? $")
_THING_AFTER = re.compile(rf"(?i)(?: \w{{1,20}})? {_THING}\b")
_PUZZLE = re.compile(
    r"(?i)\b(?:(?:times|twice|half) (?:as old|\S+ age)|sum of their ages"
    r"|how old (?:is|are|was|will) (?!I\b|my\b|too\b)|how many years|ages? (?:\w+ ){0,4}ratio"
    r"|\d{1,9} ?[-+*/] ?\d+ ?=)"
)
_FIRST_PERSON = re.compile(r"(?i)\b(?:I|my|our)\b[^.\n]*$")


@rule("DATE", trigger=rf"(?i)\p{{Nd}}|{_WEEKDAY}|\b{MONTH}\b")
def dates(text: str) -> Iterator[Span]:
    yield from (Span(*match.span(), "DATE") for match in _DATE.finditer(text))


@rule("BIRTH_DATE", trigger=r"(?is)(born|birth|b-?day|d\.?o\.?b).*(\p{Nd}|st|nd|rd|th)")
def birth_dates(text: str) -> Iterator[Span]:
    for match in _BIRTH_DATE.finditer(text):
        is_personal = follows(_SOMEONE_CLOSE, text, match.start()) or _LABEL.match(match[0])
        # A year alone is history, unless it is that of somebody in the conversation.
        if (len(match[1]) > 4 or is_personal) and not _LONG_AGO.search(match[1]):
            yield Span(*match.span(1), "BIRTH_DATE")


@rule("BIRTH_DATE", trigger=rf"(?i){_BORN_ELSEWHERE}")
def foreign_birth_dates(text: str) -> Iterator[Span]:
    for match in _FOREIGN_BIRTH_DATE.finditer(text):
        if not _LONG_AGO.search(match[0]):
            yield Span(*match.span(match.lastindex or 0), "BIRTH_DATE")


@rule(
    "AGE",
    trigger=rf"(?i)(years?|yrs?)[ -](old|of age)|{_NUMBER}[ -]?y[/.]?o(\b|\.)"
    rf"|\bage(d|[ :=]|$).{{0,4}}{_NUMBER}"
    rf"|\b{_SUBJECT} (\w+ )?{_NUMBER}\b",
)
def ages(text: str) -> Iterator[Span]:
    for match in _AGE.finditer(text):
        of_a_thing = match[1] and (
            follows(_THING_BEFORE, text, match.start()) or _THING_AFTER.match(text, match.end())
        )
        if not of_a_thing:
            yield Span(*match.span(match.lastindex or 0), "AGE")


def drop_word_problem_ages(texts: Sequence[str], findings: Findings) -> Findings:
    """Drop the ages in a word problem. They are nobody's, and blurring them changes its answer."""
    has_age = any(span.type == "AGE" for spans in findings for span in spans)
    if not (has_age and any(map(_PUZZLE.search, texts))):
        return findings
    return [
        [span for span in spans if span.type != "AGE" or follows(_FIRST_PERSON, text, span.start)]
        for text, spans in zip(texts, findings, strict=True)
    ]
