"""The words that announce each kind of value, and the forms that such a value has."""

import re
from collections.abc import Callable

from headwater.curation.minimize.rules.cue import ASSIGNS, TOKEN, Cue
from headwater.curation.minimize.rules.dates import MONTH
from headwater.curation.minimize.rules.numbers import SPELT_OUT
from headwater.curation.minimize.rules.rule import any_of

_NUMBER = (
    r"(?=[A-Z]{0,5}[ /-]?\d|[a-z]{1,5}\d)[A-Za-z\d]{1,24}+"
    r"(?:[/-][A-Z\d]{1,12}\b|[ .](?:[A-Z]{0,2}\d{1,12}[A-Z]?|[A-D])\b){0,7}"
    rf"|{SPELT_OUT}"
)
_DIGITS = rf"\d{{3}}[ -]\d{{3}}\b|\d{{4}}[ -]\d{{4}}\b|\d{{4,8}}\b|\d(?: \d){{3,7}}\b|{SPELT_OUT}"
# Letters with a digit or a symbol, but no version, model, measure, address or name from code.
_MIXED = (
    r"(?!\S{0,64}(?:@\w+\.\w|://|[=(\[])|v?\d+[a-z.-]|(?i:sha|base|utf|argon|oauth|iphone|win|ios))"
    r"(?=\S{0,64}[a-z])(?=\S{0,64}(?:\d|[!#$%&*]\w|[a-z]_[A-Z]|[A-Z]_[a-zA-Z]))"
    r"[^\s\"'`,;()\[\]{}<>\\“”«»\u3000-\u9fff]{6,64}+"
)
# What people choose as a user name: "sunnyjo1962", "Grim_Tea#4471", "xiaoyu_0923".
_NICKNAME = (
    r"(?!(?i:sha|base|utf|oauth|iphone|windows|python|office|covid|float|u?int|user|player|table))"
    r"(?:[A-Za-z][a-z]{2,16}(?:[._]?[A-Za-z][a-z]{1,16}){0,2}[_#]?\d{2,4}"
    r"|[A-Z][a-z]{2,16}_[A-Z][a-z]{2,16})(?:#\d{4})?\b(?![(@=]|[./]\w)"
)
_QUOTED = r"(?<=[\"“])(?<=s .)[^\"“”\n]{4,64}(?=[\"”])"
_MONTH_AND_YEAR = rf"[01]\d ?[/ -] ?(?:20)?[2-4]\d(?![\d/-])|(?i:{MONTH}) (?:20)?[2-4]\d\b"
_SIX_DIGITS = r"\d{3}[ -]?\d{3}\b(?![ -]\d)"
_BACKUP_CODE = r"(?=[A-Za-z-]{0,12}\d)[A-Za-z\d]{4,16}(?:-[A-Za-z\d]{4,8}){0,7}\b"
_ENTERED = "|".join(
    f"(?<={verb} )"
    for verb in ("put", "put in", "answered", "typed", "called", "answer is", "answer was")
)
_BARE_NUMBER = r"(?<![-+*=^(] )(?:(?!1[5-9]\d{8}\b)\d{8,12}|\d\d-\d\d-\d\d)\b(?! ?[-+*/=^)])"
_ON_A_CARD = r"[01]\d/[2-4]\d\b|[3-6]\d{3}(?:[ -]?\d){11,12}\b"
_PLATE = (
    r"(?=[A-Z -]{0,8}\d)(?=[\d -]{0,8}[A-Z])[A-Z\d]{1,17}(?:[ -][A-Z\d]{2,4}\b){0,2}"
    r"|[a-z]{2}\d\d ?[a-z]{3}\b|\d?[a-z]{3}-?\d{3,4}\b"
)
_AMOUNT = re.compile(
    r"[1-9]\d{0,2}0{3,}|\d+\.\d\d?|(?:19|20)\d\d-\d\d(?:-\d\d|\d\d)|\d\d?[/.]\d\d?[/.]\d{2,4}"
)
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


def _digits(fewest: int, most: int = 40) -> Callable[[str, str], bool]:
    def accepts(value: str, _: str) -> bool:
        count = sum(map(str.isdigit, value)) or len(value.replace("-", " ").split())
        return fewest <= count <= most and not (fewest > 4 and _AMOUNT.fullmatch(value))

    return accepts


def _is_key(value: str, link: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and bool(ASSIGNS.search(link))


def is_chosen_word(value: str, link: str) -> bool:
    """Say whether a value could be a password or a user name, and is not a remark or code."""
    if any(map(str.isdigit, value)):
        return len(value) >= (4 if ASSIGNS.search(link) else 6) and not _AMOUNT.fullmatch(value)
    is_quoted, is_variable = link.endswith(tuple("\"'“„«")), "=" in link or value[0] in "$*%/"
    if not ASSIGNS.search(link) or (is_variable and not is_quoted) or len(value) < 4:
        return False
    is_camel_case = re.match(r"[A-Za-z][a-z]+[A-Z][a-z]", value) is not None
    return is_camel_case or not any(map(_PREDICATE.fullmatch, re.split("[-/]", value.rstrip("!"))))


PASSWORD = Cue(
    "SECRET",
    "pas{1,3}_?(?:word|wrd|wd|code|phrase) pwd pw (?:security|secret)_(?:answer|word)"
    " memorable_(?:word|place|name) wi_fi_key (?:log|sign)(?:ged|ed|ging|ing)?_in_with passwort"
    " (?:kunden)?kennwort contrase[ñn]a mot_de_passe mdp senha wachtwoord 密码 密碼 पासवर्ड",
    is_chosen_word,
    TOKEN,
    f"{_QUOTED}|{_MIXED}",
)
USER_NAME = Cue(
    "HANDLE",
    "user_(?:name|id) (?:my|his|her)_(?:handle|login|user|ign|tag|psn) upi_id gamer_tag battle_tag"
    " (?:my|me_on)_(?:insta(?:gram)?|snap(?:chat)?|discord|skype|telegram|venmo|tiktok|twitch)"
    " (?:psn|steam|xbox|riot|epic|login|apple)_(?:id|name) (?:screen|display|character)_name"
    " (?:log|sign)(?:ged|ed|ging|ing)?_in_as i_(?:play|sell|post)_as"
    " benutzername nombre_de_usuario identifiant login: 用户名"
    " mi_usuario mon_pseudo (?:github|twitter|instagram|discord)_handle"
    " 微信号?",
    is_chosen_word,
    TOKEN,
    rf"{_MIXED}|[A-Za-z]{{2,20}}(?:_[A-Za-z\d]{{1,20}}){{2,4}}\b(?![(.=]\w)",
)
CUES = (
    PASSWORD,
    USER_NAME,
    Cue(
        "HANDLE",
        "log_?in account user player profiles? handle nick(?:name)? alias in_game name_from"
        " psn pseudo usuario benutzer 账号 帐号 账户",
        lambda value, _: True,
        _NICKNAME,
        _NICKNAME,
    ),
    Cue(
        "SECRET",
        "secret token (?:api|access|secret|private|licen[cs]e|my|our)_key clave",
        _is_key,
        TOKEN,
        r"(?=\w{0,40}[a-z])(?=\w{0,40}[A-Z])[\w-]{20,200}",
    ),
    Cue(
        "SECRET",
        "pin puk otp 2fa authenticator pass_code (?:parental|screen)_lock (?:verification|one_time"
        "|access|door|gate|login|sms|digit|alarm|auth|reset|lock_?box|key_?safe|entry|unlock)"
        "_code"
        " code_(?:you|u|i|they)_(?:just_)?(?:texted|sent|got|received)(?:_me)?"
        " (?:texted|sent)_(?:you|me|u)_(?:a|the)_code geheimzahl tan best[äa]tigungscode"
        " c[óo]digo_de_verificaci[óo]n code_(?:secret|re[çc]u|de_v[ée]rification) 验证码 पिन ओटीपी",
        _digits(4, 10),
        _NUMBER,
        _DIGITS,
    ),
    Cue(
        "SECRET",
        "code c[óo]digo text(?:ed)? sms (?:six|6)_digits?",
        _digits(6, 6),
        _SIX_DIGITS,
        _SIX_DIGITS,
    ),
    Cue(
        "SECRET",
        "(?:backup|recovery|login)_(?:codes?|key) steam_guard",
        _digits(1),
        _BACKUP_CODE,
        _BACKUP_CODE,
    ),
    Cue(
        "SECRET",
        "cv[vc]2? cid csc sec(?:urity)?_code on_the_back sicherheitscode pr[üu]fnummer cryptogramme"
        " c[óo]digo_de_seguridad code_de_s[ée]curit[ée] 安全码",
        _digits(3, 8),
        _NUMBER,
        r"\d{3,4}\b",
    ),
    Cue(
        "SECRET",
        "first_(?:pet|school|car) security_question",
        is_chosen_word,
        "(?!)",
        rf"(?:{_ENTERED})(?!in )[^\W_]{{3,24}}",
    ),
    Cue(
        "SECRET",
        "memorable_(?:word|place|name) (?:security|secret)_(?:answer|word)",
        is_chosen_word,
        "(?!)",
        r"(?:(?<= is )|(?<= was ))[^\W_]{3,24}(?=[,.;]|$)",
    ),
    Cue("PHONE", "port(?:ing|ed) call_k[ai]\\w{1,5} कॉल", _digits(10, 13), _NUMBER, _NUMBER),
    Cue(
        "NATIONAL_ID",
        "ssn social_security social_insurance my_social national_insurance national_id(?:entity)?"
        " nino ni_(?:number|no) passport (?:driv(?:ing|er.?s?)|my)_licen[cs]e"
        " licen[cs]e_(?:number|no) id_(?:card|number) identity_(?:card|number)"
        " tax_(?:id|number|file_number) tfn utr nhs medica(?:re|id) aadhaa?r pesel bsn cpf dni nie"
        " nif nric curp ppsn? personnummer steuer_(?:id|nummer) codice_fiscale itin my_sin"
        " (?:the|his|her)_sin ohip travell?er_number"
        " sin_(?:number|no) bvn nin ausweisnummer (?:reise)?passnummer pasaporte passeport"
        " s[ée]curit[ée]_sociale 身份证 护照 आधार",
        _digits(6),
        _NUMBER,
        _NUMBER,
    ),
    Cue(
        "ACCOUNT_ID",
        "account acct? a/c sort_code routing checking savings bsb transit mrn medical_record iban"
        " policy membership loyalty frequent_flyer (?:customer|cust|client|patient|member|insurance"
        "|subscriber|employee|student|hospital|chart|rewards|library_card|medical|health)"
        "_(?:number|num|no|id|ref|reference) (?:kunden|konto|mitglieds|versicherten|versicherungs)"
        "_(?:nummer|nr) konto cuenta n[úu]mero_de_(?:cliente|socio|p[óo]liza|afiliado) compte"
        " (?:bank|debit)_details club_card nectar adh[ée]rent"
        " num[ée]ro_(?:de_)?client 账号 帐号 账户 卡号 会员号 खाता खाते पॉलिसी",
        _digits(5),
        _NUMBER,
        rf"(?!\d{{5}}\b)(?:{_NUMBER})",
    ),
    Cue(
        "ACCOUNT_ID",
        "id licen[cs]e member (?:top_up|gift|key)_card उपभोक्ता",
        _digits(6),
        # Not "order id", nor an id in code or JSON.
        rf"(?<!\w[ _]id )(?<![_=:\"'])(?<![:=] )(?=\S{{7}}|\d{{3,4}} \d{{3}})(?:{_NUMBER})",
    ),
    # A long number of which a person says "my", and nothing more, is more often theirs than not.
    Cue("ACCOUNT_ID", "my member", _digits(6), _BARE_NUMBER, _BARE_NUMBER),
    Cue(
        "CARD",
        "(?:card|visa|mastercard|amex|account|one)_(?:that_)?end(?:s|ing)(?:_(?:in|with))?"
        " last_(?:four|4)(?:_digits)?",
        _digits(4, 4),
        _NUMBER,
        _DIGITS,
    ),
    Cue(
        "CARD",
        "exp\\.? expiry(?:_date)? expiration(?:_date)? card_expires?"
        " (?:valid|good)_(?:thru|through)",
        lambda value, _: True,
        rf"{_MONTH_AND_YEAR}|(?:0\d|1[0-2])[23]\d\b",
        _MONTH_AND_YEAR,
    ),
    Cue(
        "CARD",
        "card visa mastercard amex cv[vc] digits charge_(?:it_)?to",
        _digits(4),
        _ON_A_CARD,
        _ON_A_CARD,
    ),
    Cue(
        "VEHICLE_ID",
        "plates? vin reg rego registration kennzeichen matr[íi]cula immatriculation 车牌",
        lambda value, _: len(value) >= 6,
        _PLATE,
        _PLATE,
    ),
)
