"""Values that are known by the words before them: "my PIN is 4821", "Kundennummer: 48812907".

A cue may also stand in the question that a text answers, or be the key of a JSON value.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from headwater.curation.minimize.rules.rule import Rule, any_of
from headwater.curation.minimize.spans import Span

_WORD_EDGE = "(?:(?<![a-zà-ɏ])|(?![a-zà-ɏ]))"  # unlike \b, it also holds within Chinese
# Between a cue and its value, as in "password for the portal is: ", and in JSON within JSON.
_IS = any_of("is was ist lautet war es era est était é è hai 是 为 為 है")
_NOUN = any_of(r"number num no\b\.? nr\b\.? code id card numero número numéro 号码? संख्या नंबर")
_LINK = (
    rf"(?: (?:for|on|of|to|de|du|für)(?: [\w-]{{1,20}}){{1,3}}?(?= {_IS} ))?"
    rf"(?:[ _-]{{0,3}}(?:{_NOUN}|{_IS}|now|still|just){_WORD_EDGE}|[ ]{{0,3}}[#:=(\\\"'“„«]){{0,8}}"
    r"(?: to(?= ))?[ ]{0,3}"
)
_ASSIGNS = re.compile(rf"(?i)(?:{_IS}|[:=]| to)(?: now| still| just)?[ :\\\"'“„«]*$")
_DIGIT_WORD = any_of(
    "zero oh one two three four five six seven eight nine double triple null eins zwei drei vier"
    " fünf sechs sieben acht neun cero uno dos tres cuatro cinco seis siete ocho nueve zéro un deux"
    " trois quatre cinq sept huit neuf"
)
_SPELT_OUT = rf"(?i:{_DIGIT_WORD}(?:[ ,-]{{1,2}}{_DIGIT_WORD}){{2,30}}\b)"
_NUMBER = (
    r"(?=[A-Z]{0,5}[ -]?\d|[a-z]{1,5}\d)[A-Za-z\d]{1,24}+"
    rf"(?:[ ./-](?:[A-Z]{{0,2}}\d{{1,12}}[A-Z]?|[A-D])\b){{0,7}}|{_SPELT_OUT}"
)
_TOKEN = r"[^\s\"'`,;()\[\]{}<>\\“”«»\u3000-\u9fff]{3,200}+(?![(\[])"
_AMOUNT = re.compile(r"[1-9]\d{0,2}0{3,}|\d+\.\d\d?|(?:19|20)\d\d-\d\d-\d\d")
# What people say of a password or a user name, in place of giving it.
_PREDICATE = re.compile(
    r"(?i)\w+(?:ed|ing|ly|able|ible|less|ive|ad[ao]|id[ao]|ée?)|(?:ge|abge|ver|un)\w+(?:t|en|ig)|"
    + any_of(
        "not the too very also still now just only always never wrong right correct incorrect"
        " invalid valid weak strong long short safe secure insecure simple easy hard good bad fine"
        " okay same different old new blank empty null none true false str string text gone lost"
        " stolen broken forgotten unknown known hidden sent set reset shown written kept what"
        " where when that this one your mine his her their there here about like less more longer"
        " shorter under over between similar unique random complex private public secret important"
        " optional mandatory case all something anything nothing due out for from with within"
        " change access log login sign get make use keep protect unlock open enter continue"
        " falsch nicht korrekt richtig sicher weg incorrect[ao]? correct[aoe] muy trop pas faux"
        " invalide galat sahi password username user pwd value input"
    )
)
_ASKS = re.compile(
    r"(?i)[?？]|\b(?:please|provide|enter|confirm|tell me|give me|send me|share|need|bitte"
    r"|por favor|veuillez)\b|请|कृपया"
)
_YOURS = re.compile("your |s the | ihr| dein| su | tu |votre |您的|你的|आपक")
_LEAD_IN = r"(?i:(?:(?:yes|yeah|sure|ok|okay|ja|sí|oui)[,.!]? )?(?:(?:it['’]?s|it is|that['’]s) )?)"
_SENTENCE = re.compile(r"[^.!?？。\n]+[?？]?")
_QUESTION_CHARS = 300


@dataclass(frozen=True)
class Cue:
    type: str
    words: str  # separated by spaces. `_` stands for a space, a hyphen, an underscore or nothing
    shape: str
    accepts: Callable[[str, str], bool]  # given the value, and the text between the cue and it

    @cached_property
    def rule(self) -> Rule:
        unspaced = [word for word in self.words.split() if word[0] > "ɏ"]
        trigger = "|".join([rf"(?i)(^|[^a-z]){self._words}([^a-z]|$)", *unspaced])
        return Rule((self.type,), trigger, self._find)

    def answers(self, question: str, answer: str) -> Iterator[Span]:
        """Find the values in an answer to a question that asks for this kind of value."""
        if self._named.search(question):
            for match in self._in_answer.finditer(answer):
                yield from self._span(match, " is ")

    def _find(self, text: str) -> Iterator[Span]:
        for match in self._after_cue.finditer(text):
            yield from self._span(match, match["link"])

    def _span(self, match: re.Match[str], link: str) -> Iterator[Span]:
        value, start = match["value"].rstrip(".?:।"), match.start("value")
        if value and self.accepts(value, link):
            yield Span(start, start + len(value), self.type)

    @cached_property
    def _words(self) -> str:
        return any_of(self.words).replace("[ ]", "[ _-]?")

    @cached_property
    def _named(self) -> re.Pattern[str]:
        return re.compile(rf"(?i:(?<![?&]){_WORD_EDGE}{self._words}{_WORD_EDGE})")

    @cached_property
    def _after_cue(self) -> re.Pattern[str]:
        return re.compile(rf"{self._named.pattern}(?P<link>(?i:{_LINK}))(?P<value>{self.shape})")

    @cached_property
    def _in_answer(self) -> re.Pattern[str]:
        """A number may stand anywhere in the answer. Any other value must be all of it."""
        if self.shape == _TOKEN:
            return re.compile(rf"\A\s*{_LEAD_IN}[\"']?(?P<value>{self.shape})[\"']?\s*\Z")
        return re.compile(rf"(?<![\w$£€.,/-])(?P<value>{self.shape})")


def _digits(fewest: int, most: int = 40) -> Callable[[str, str], bool]:
    def accepts(value: str, _: str) -> bool:
        count = sum(map(str.isdigit, value)) or len(value.replace("-", " ").split())
        return fewest <= count <= most and not (fewest > 4 and _AMOUNT.fullmatch(value))

    return accepts


def _is_key(value: str, link: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and bool(_ASSIGNS.search(link))


def _is_chosen_word(value: str, link: str) -> bool:
    """Say whether a value could be a password or a user name, and is not a remark or code."""
    if any(map(str.isdigit, value)):
        return len(value) >= (4 if _ASSIGNS.search(link) else 6) and not _AMOUNT.fullmatch(value)
    is_quoted, is_variable = link.endswith(tuple("\"'“„«")), "=" in link or value[0] in "$*%/"
    if not _ASSIGNS.search(link) or (is_variable and not is_quoted) or len(value) < 4:
        return False
    return not any(map(_PREDICATE.fullmatch, re.split("[-/]", value.rstrip("!"))))


CUES = (
    Cue(
        "SECRET",
        "pass_(?:word|code|phrase) passwd pwd pw (?:security|secret)_answer memorable_word passwort"
        " kennwort contrase[ñn]a mot_de_passe mdp senha wachtwoord 密码 密碼 पासवर्ड",
        _TOKEN,
        _is_chosen_word,
    ),
    Cue(
        "SECRET", "secret token (?:api|access|secret|private|licen[cs]e)_key clave", _TOKEN, _is_key
    ),
    Cue(
        "SECRET",
        "pin cv[vc]2? otp 2fa (?:security|verification|one_time|access|door|gate|login|backup"
        "|recovery|sms|digit|alarm)_code code_(?:you|u|i|they)_(?:texted|sent|got|received)(?:_me)?"
        " geheimzahl (?:sicherheits|best[äa]tigungs)code"
        " c[óo]digo_de_(?:seguridad|verificaci[óo]n) code_(?:secret|de_(?:s[ée]curit[ée]"
        "|v[ée]rification)) cryptogramme 验证码 安全码 पिन ओटीपी",
        _NUMBER,
        _digits(3, 10),
    ),
    Cue(
        "NATIONAL_ID",
        "ssn social_security social_insurance national_insurance national_id(?:entity)? nino"
        " passport driv(?:ing|er.?s?)_licen[cs]e id_(?:card|number) identity_(?:card|number)"
        " tax_(?:id|number) nhs_(?:number|no) medicare_(?:number|no) aadhaa?r pesel bsn cpf dni"
        " nif curp personnummer steuer_(?:id|nummer) codice_fiscale itin my_sin ausweisnummer"
        " (?:reise)?passnummer pasaporte passeport s[ée]curit[ée]_sociale 身份证 护照 आधार",
        _NUMBER,
        _digits(6),
    ),
    Cue(
        "ACCOUNT_ID",
        "account acct? a/c sort_code routing bsb mrn medical_record iban (?:customer|client|patient"
        "|member|membership|policy|insurance|subscriber|employee|student|loyalty|frequent_flyer"
        "|hospital)_(?:number|no|id) (?:kunden|konto|mitglieds|versicherten|versicherungs)"
        "_(?:nummer|nr) konto cuenta n[úu]mero_de_(?:cliente|socio|p[óo]liza) compte"
        " num[ée]ro_(?:de_)?client 账号 帐号 账户 卡号 会员号 खाता",
        _NUMBER,
        _digits(5),
    ),
    Cue(
        "CARD",
        "(?:card|visa|mastercard|amex)_(?:that_)?end(?:s|ing)(?:_(?:in|with))?"
        " last_(?:four|4)(?:_digits)?",
        _NUMBER,
        _digits(4, 4),
    ),
    Cue("CARD", "exp\\.? expiry(?:_date)? expires", r"[01]\d/(?:20)?\d\d(?![\d/])", _digits(4)),
    Cue(
        "VEHICLE_ID",
        "plate vin reg registration kennzeichen matr[íi]cula immatriculation",
        r"(?=[A-Z -]{0,8}\d)(?=[\d -]{0,8}[A-Z])[A-Z\d]{1,17}(?:[ -][A-Z\d]{2,4}\b){0,2}",
        lambda value, _: len(value) >= 6,
    ),
    Cue("PHONE", "phone mobile (?:my|cell|callback|contact)_number", _SPELT_OUT, _digits(7)),
    Cue(
        "HANDLE",
        "user_(?:name|id) (?:my|his|her)_(?:handle|login|instagram|snapchat|discord|skype|telegram"
        "|venmo) upi_id gamertag screen_name"
        " benutzername nombre_de_usuario identifiant 用户名 微信号?",
        _TOKEN,
        _is_chosen_word,
    ),
)


def question_in(text: str) -> str | None:
    """Return the last sentences of a text that ask the reader for something of theirs."""
    if not _YOURS.search(ending := text[-_QUESTION_CHARS:].lower()):
        return None
    asking = (s for s in _SENTENCE.findall(ending) if _ASKS.search(s))
    return " ".join(asking) or None


def answers(question: str, answer: str) -> Iterator[Span]:
    """Find what a short answer gives in reply to a question such as "What is your PIN?"."""
    return (span for cue in CUES for span in cue.answers(question, answer))
