"""Values that only the question before them makes personal: "What is your PIN?", "4821"."""

import re
from collections.abc import Iterator, Sequence

from headwater.curation.minimize.rules.addresses import COUNT, POSTCODE
from headwater.curation.minimize.rules.cues import CUES, PASSWORD, USER_NAME, is_chosen_word
from headwater.curation.minimize.rules.dates import ANY_DATE
from headwater.curation.minimize.rules.names import names_opening
from headwater.curation.minimize.rules.numbers import IMPERSONAL, SPELT_OUT
from headwater.curation.minimize.rules.rule import any_of
from headwater.curation.minimize.rules.special_categories import HEALTH
from headwater.curation.minimize.spans import Findings, NoAnswer, Span

_MAX_ANSWER_CHARS, _QUESTION_CHARS = 200, 300
_PATIENCE = 3  # texts for which a question stays open, as in "Hang on.", "No rush.", "4821"
_ASKS = re.compile(
    r"(?i)[?？]|\b(?:please|provide|enter|confirm|tell me|give me|send me|share|need|bitte"
    r"|por favor|veuillez)\b|请|कृपया"
)
# A question of general knowledge names its subject, and one about the asker says "my".
_OF_THE_READER = re.compile(
    r"(?i)\b(?:your|you (?:dealt|spoke|talked)|(?:were|did|call|reach|text|texted|sent|served) you"
    r"|ihre?\w*|dein\w*|su|tu|votre)\b"
    r"|[您你]的|आपक"
)
_OF_ANOTHER = re.compile(
    r"\b[Mm]y\b|\b(?:of|in) [A-Z][a-z]"
    r"|\b(?:[Hh]ow|[Ww]hy|an?|some|good|best)\b(?! (?:number|call|contact))"
)
_LEAD_IN = re.compile(
    r"(?i)\s*(?:"
    + any_of(
        "yes yeah yep sure ok okay certainly of_course um+ uh+ erm? hm+ oh so ja sí oui i_think"
        " pretty_sure it['’]?s it_is it_was that['’]?s that_is this_is i['’]?m i_am should_be"
        " just es c['’]est a an"
    )
    + r"[,.!:]* )*[\"'“]?"
)
_PHRASE = re.compile(r"(?i)(?:(?! (?:i think|i believe|but|if|lol|thanks|please))[^,;!?\"”\n])+")
_EVASION = re.compile(
    r"(?i)(?<!-)(?<!\b\w )\b(?:no|nope|not|never|don['’]?t|can['’]?t|won['’]?t|dunno|idk"
    r"|forgot\w*|why|what|which"
    r"|where|how|yes|same|sorry|hang|hold|wait|sec|moment|sure|ok|okay|already|you|i|is|it)\b"
)
# What a question asks for, the type of its answer, and that answer's form. None is any phrase.
_ASKED_FOR = [
    (
        r"date of birth|birth ?da(?:y|te)|\bd\.?o\.?b\b|when (?:were|was) \w+ born|geburts"
        r"|nacimiento|naissance|出生|生日|जन्म",
        "BIRTH_DATE",
        rf"(?ix){ANY_DATE}|\d\d?[ ./-]\d\d?[ ./-]\d{{2,4}}|\d{{6,8}}",
    ),
    (r"card expir|expiry", "CARD", r"\b[01]\d[2-4]\d\b"),
    (r"zip|post(?:al)? ?code|postleitzahl|c[óo]digo postal|code postal", "POSTCODE", POSTCODE),
    (
        r"phone|mobile|\bcell\b|(?:best|contact|callback) number|(?:call|reach|text) you|telefon"
        r"|tel[ée]fono|téléphone|电话|手机",
        "PHONE",
        rf"\+?\(?\d(?:[ .()-]{{0,2}}\d){{6,14}}|{SPELT_OUT}",
    ),
    (
        r"(?<!mail )(?<!ip )\b(?:address|adresse|anschrift|direcci[óo]n)|house number|street",
        "ADDRESS",
        rf"(?i)\b(?:\d{{1,5}}[a-z]?|{COUNT}),?"
        r"(?: [^\W\d][\w'’-]*){1,4}(?=[,.]|$)"
        r"|^[^\W\d][^\d,]{3,40} \d{1,4}\b",
    ),
    (
        rf"^(?!.*(?:{IMPERSONAL})).*\b(?:number|id)\b",
        "ACCOUNT_ID",
        r"\b[A-Z]{0,3}\d(?:[ -]?\d){7,19}[A-Z]{0,2}\b",
    ),
    (r"medic(?:ation|ine)|prescription|condition", "SPECIAL_CATEGORY", rf"(?i)\b{HEALTH}\b"),
    (
        r"(?:security|secret) question|for security|memorable|maiden name"
        r"|first (?:pet|school|car|teacher|job)"
        r"|pet['’]s name|(?:city|town) (?:were|was) you born|place of birth|grow up|passphrase",
        "SECRET",
        None,
    ),
]
_NAME = re.compile(
    r"(?i)\b(?:your(?: \w{3,6})?|['’]s|holder|full|first|last|what|whose) (?:sur)?name\b"
    r"|\b(?:sur)?name (?:on|is on|for|should)|who (?:am I|I['’]m|did you|served|helped)"
    r"|and you are\?"
    r"|(?:which|what) .{0,12}(?:agent|advis[eo]r|colleague)"
    r"|\b(?:ihre?n? name|su nombre|votre nom)"
)
_NAME_OF_A_THING = re.compile(
    r"(?i)(?:product|item|plan|app|file|model|device|company|business|store|hotel|game|user|network)"
    r"(?:['’]s)? ?name"
)


def answers_in(texts: Sequence[str]) -> Findings:
    """Find what each short text gives in reply to an open question."""
    findings: Findings = []
    question, age = "", 0
    for text in texts:
        is_open = question and age < _PATIENCE and len(text) <= _MAX_ANSWER_CHARS
        is_open = is_open and not isinstance(text, NoAnswer)
        findings.append(list(_answers(question, text, is_direct=age == 0)) if is_open else [])
        asked = _question_in(text)
        question, age = (
            (asked or "", 0) if asked is not None or findings[-1] else (question, age + 1)
        )
    return findings


def _question_in(text: str) -> str | None:
    """Return a text's end if it asks for something of the reader's, or "" if for anything else."""
    if not _ASKS.search(ending := text[-_QUESTION_CHARS:]):
        return None
    if re.search(r"(?i)\berror\b", ending):
        return ""
    is_short = len(text) <= _MAX_ANSWER_CHARS
    if _OF_THE_READER.search(ending):
        sentences = re.findall(r"[^.!?？。\n]+[?？]?", ending)
        return ending if is_short else " ".join(filter(_ASKS.search, sentences))
    return (
        ending
        if is_short and not _OF_ANOTHER.search(ending.replace(" you a ", " you the "))
        else ""
    )


def _answers(question: str, answer: str, is_direct: bool) -> Iterator[Span]:
    """Find an answer's values. Words of no special form count only straight after the question."""
    for cue in CUES:
        if cue.named.search(question):
            yield from cue.in_answer(answer)
    phrase = _phrase_of(answer) if is_direct else None
    for asked_for, type_, shape in _ASKED_FOR:
        if re.search(asked_for, question, re.IGNORECASE):
            matches = re.finditer(shape, answer) if shape else ()
            yield from (Span(*match.span(), type_) for match in matches)
            if phrase and not shape:
                yield phrase._replace(type=type_)
    if phrase:
        value = answer[phrase.start : phrase.end]
        for cue in (PASSWORD, USER_NAME):
            if cue.named.search(question) and " " not in value and is_chosen_word(value, " is "):
                yield phrase._replace(type=cue.type)
        if _NAME.search(question) and not _NAME_OF_A_THING.search(question):
            yield from names_opening(answer[: phrase.end], phrase.start)


def _phrase_of(answer: str) -> Span | None:
    """Return the few words that an answer comes down to, unless they evade the question."""
    lead_in = _LEAD_IN.match(answer)
    if not (match := _PHRASE.match(answer, lead_in.end() if lead_in else 0)):
        return None
    value = match[0].partition(". ")[0].rstrip(". '")
    is_answer = value and len(re.findall(r"\w\w+", value)) <= 5 and not _EVASION.search(value)
    return Span(match.start(), match.start() + len(value), "") if is_answer else None
