"""National ids and number plates that are known by their shape."""

import re
from collections.abc import Iterator
from importlib import import_module

from headwater.curation.minimize.rules.numbers import is_reference
from headwater.curation.minimize.rules.rule import rule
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
_BRITISH_PLATE = r"\b[A-HK-PR-Y][A-HJ-PR-Y][0-25-7]\d [A-HJ-PR-Z]{3}\b"
_OF_CARS = re.compile(
    r"(?i)\b(?:cars?|vans?|vehicle|park(?:ed|ing)|fine|toll|mot|drove|insured?)\b"
)
_ANY_SHAPE = "|".join([_NINO, *_SHAPES.values()])
_SHAPED = re.compile(rf"(?<![\w.-])(?<!\d )(?:{_ANY_SHAPE})(?![\w-]|[. ]\d{{3}})", re.ASCII)


@rule("NATIONAL_ID", trigger=_ANY_SHAPE)
def national_ids(text: str) -> Iterator[Span]:
    for match in _SHAPED.finditer(text):
        fitting = (name for name, shape in _SHAPES.items() if re.fullmatch(shape, match[0]))
        validators = (import_module(f"stdnum.{name}") for name in fitting)
        is_valid = re.fullmatch(_NINO, match[0]) or any(v.is_valid(match[0]) for v in validators)
        if is_valid and not is_reference(text, match.start()):
            yield Span(*match.span(), "NATIONAL_ID")


@rule("VEHICLE_ID", trigger=_BRITISH_PLATE)
def number_plates(text: str) -> Iterator[Span]:
    if _OF_CARS.search(text):
        yield from (Span(*m.span(), "VEHICLE_ID") for m in re.finditer(_BRITISH_PLATE, text))
