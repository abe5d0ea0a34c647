"""National ids, and names that follow words such as "my name is"."""

import re
from collections.abc import Iterator
from importlib import import_module

from headwater.curation.minimize.rules.rule import any_of, rule
from headwater.curation.minimize.spans import Span

# Shapes that nothing else has, each with its validator in python-stdnum.
_SHAPES = {
    "us.ssn": r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}",
    "us.itin": r"9\d\d-\d\d-\d{4}",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "cl.rut": r"\d\d?\.\d{3}\.\d{3}-[\dK]",
    "cn.ric": r"\d{17}[\dX]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fi.hetu": r"\d{6}[A+-]\d{3}[\dA-Y]",
    "fr.nir": r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d",
    "in_.aadhaar": r"[2-9]\d{3} \d{4} \d{4}",
    "in_.pan": r"[A-Z]{5}\d{4}[A-Z]",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "kr.rrn": r"\d{6}-\d{7}",
    "mx.curp": r"[A-Z]{4}\d{6}[HM][A-Z]{5}[\dA-Z]\d",
    "se.personnummer": r"(?:19|20)?\d{6}-\d{4}",
}
# The United Kingdom's National Insurance number has no check digit.
_NINO = r"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]"
_ANY_SHAPE = "|".join([_NINO, *_SHAPES.values()])
_SHAPED = re.compile(rf"(?<![\w.-])(?<!\d )(?:{_ANY_SHAPE})(?![\w-]|[. ]\d{{3}})", re.ASCII)

# After its name, a number counts even if it is mistyped.
_DOCUMENT = any_of(
    "ssn social_security social_insurance national_insurance national_id(?:entity)? nino passport"
    " driv(?:ing|er.?s?)_licen[cs]e id_(?:card|number) identity_(?:card|number) tax_(?:id|number)"
    " nhs_(?:number|no) medicare_(?:number|no) aadhaar pesel bsn cpf dni nif curp personnummer"
    " steuer-?id codice_fiscale itin my_sin"
)
_ANNOUNCED = re.compile(
    rf"(?i:\b{_DOCUMENT}(?:[ _-]{{0,3}}(?:number|num|no\b\.?|card|id|is|was|[#:=(\"'])){{0,5}})"
    r" {0,3}"
    r"((?=[A-Za-z]{0,5}[ -]?\d)[A-Za-z\d]{1,20}(?:[ ./-](?:[A-Z]{0,2}\d{1,10}[A-Z]?|[A-D])\b){0,6})"
)

_INTRODUCTION = (
    r"(?:(?:my|his|her|their) (?:\w{3,6} )?(?:sur)?name(?: is|['’]s|:)"
    r"|(?:first|last|full|sur)[ _]?name:)"
)
_WORD = r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f]|[-'’](?=[^\W\d_]{2})){0,40}+"
_INTRODUCED = re.compile(rf"\b{_INTRODUCTION} {{1,3}}((?:{_WORD} ){{0,3}}{_WORD})", re.IGNORECASE)
_NOT_A_NAME = re.compile(
    any_of(
        "a also an and as at because but by can do from here how i if in is it just not now of on"
        " or please really so spelled spelt still that the this to too very what when which who"
        " with wrong you your actually always often never missing unknown required string str"
        " misspelled incorrect already listed hard long short different synonymous derived well"
    ),
    re.IGNORECASE,
)


@rule("NATIONAL_ID", trigger=_ANY_SHAPE)
def national_ids(text: str) -> Iterator[Span]:
    for match in _SHAPED.finditer(text):
        fitting = (name for name, shape in _SHAPES.items() if re.fullmatch(shape, match[0]))
        if re.fullmatch(_NINO, match[0]) or any(
            import_module(f"stdnum.{name}").is_valid(match[0]) for name in fitting
        ):
            yield Span(*match.span(), "NATIONAL_ID")


@rule("NATIONAL_ID", trigger=rf"(?i)\b{_DOCUMENT}")
def announced_ids(text: str) -> Iterator[Span]:
    for match in _ANNOUNCED.finditer(text):
        if sum(map(str.isdigit, match[1])) >= 6:
            yield Span(*match.span(1), "NATIONAL_ID")


@rule("PERSON", trigger=r"(?i)name( is|['’]s|:)")
def introductions(text: str) -> Iterator[Span]:
    for match in _INTRODUCED.finditer(text):
        words, name = match[1].split(" "), list[str]()
        # Capitals show where a name ends. Without them, take a given name and a surname.
        for word in words if words[0][0].isupper() else words[:2]:
            if _NOT_A_NAME.fullmatch(word) or word[0].isupper() != words[0][0].isupper():
                break
            name.append(word)
        if name:
            yield Span(match.start(1), match.start(1) + len(" ".join(name)), "PERSON")
