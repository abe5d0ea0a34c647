"""Names that the words around them announce, so that no tagger is needed."""

import re
from collections.abc import Iterator

from headwater.curation.minimize.rules.rule import any_of, follows, rule
from headwater.curation.minimize.spans import Span

_WORD = r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f]|[-'’](?=[^\W\d_]{2})){0,40}+"
_WORDS = rf"((?:{_WORD} ){{0,3}}{_WORD})"
_INTRODUCTION = any_of(
    r"(?:my|his|her|their)_(?:\w{3,6}_)?(?:sur)?name(?:_is|['’]s|:) maiden_name(?:_is|:)"
    r" (?:first|last|full|sur|given|family|customer|passenger|patient)\W?name(?::|_is)"
    r" (?:under|in)_the_name(?:_of)? name_on_the_\w{3,12}_is (?:card|account)\W?holder(?:_is|:)"
    r" (?:sur)?name_(?:chang\w{1,3}|updated|corrected)_(?:from|to)"
    " (?:account|booking|order|reservation|table|room|policy)(?:_is|_was|['’]s)_under"
    " mein_(?:vor|nach)?name_ist ich_hei(?:ß|ss)e me_llamo mi_nombre_es a_nombre_de"
    " je_m['’]appelle mon_nom_est au_nom_de mi_chiamo meu_nome_é mijn_naam_is mera_naam"
)
_INTRODUCED = re.compile(rf"(?i)\b{_INTRODUCTION} {{1,3}}{_WORDS}")
# After these a name needs its capital, since other words follow them too.
_TITLE = any_of(
    r"Frau Herrn? Señora? Sra?\. Monsieur Madame Mme\.? soy [Jj]e_suis conseill(?:er|ère)"
)
_TITLED = re.compile(rf"\b{_TITLE} (?=[A-ZÀ-Þ]){_WORDS}")
_FAREWELL = any_of(
    "regards sincerely cheers best_wishes yours_(?:truly|faithfully) gr[üu](?:ß|ss)en? saludos"
    r" atentamente cordialement (?:best|thanks|thank_you|warmly|respectfully),\r?\n thx\r?\n"
)
_SIGNED = re.compile(
    rf"(?i)\b{_FAREWELL}(?:(?<=\n)|,\s{{1,4}}|\s{{0,2}}\n| (?=(?-i:[A-ZÀ-Þ])))(?:- ?)?{_WORDS}"
    r"(?:[ .]{0,2}(?:\n|$)| (?:sent )?from my)"
)
# JSON and YAML have names of things, so this takes the form in which people type their own.
_TYPED = re.compile(r"(?m)^name: ([a-zß-ÿ]{2,20} [a-zß-ÿ]{2,20})[.,]")
_HAN = r"[\u4e00-\u9fff]"
_IN_OTHER_SCRIPTS = re.compile(
    r"(?:我叫|名字[是叫]|(?:姓名|收件人|收货人|联系人|户名|乘客)[是:]?(?![信地姓电手的])"
    r"(?:[写填]?我的?(?:妈妈|爸爸|老婆|老公|儿子|女儿))? ?"
    r"|(?:我是|联系)(?=[王李张刘陈杨黄赵吴周徐孙马朱胡林郭何高罗郑梁谢宋唐许韩冯邓曹]))"
    rf"({_HAN}{{2,4}}?)(?!(?![的我电手]){_HAN})"
    r"|(?:मेरा|उनका|उसका) नाम ((?:[\u0900-\u0963]{2,20} ){0,2}?[\u0900-\u0963]{2,20}) है"
)
_OPENING = re.compile(_WORDS)
_SPELT = re.compile(r"(?i)(?<![\w-])[a-z](?:([ .-])[a-z](?:\1[a-z]){2,24})(?![\w-])")
_SPELLING = re.compile(r"(?i)\b(?:(?:sur)?name\b[^.\n]*|spel(?:t|led)(?: as| like)?:? )$")
_NOT_A_NAME = re.compile(
    any_of(
        "a also an and as at because but by can do from here how i if in is it just not now of on"
        " or please really so spelled spelt still that the this to too very what when which who"
        " with wrong you your actually always often never missing unknown required string str"
        " misspelled incorrect already listed hard long short different synonymous derived well"
        " no yes why my our sure sorry thanks pls und ich nicht y no et je e en hai aur la el le"
        " much sent accounts? customer billing sales support team management"
        " review warranty investigation way maintenance his her their someone another"
    ),
    re.IGNORECASE,
)


@rule("PERSON", trigger=rf"(?i)name:|{_INTRODUCTION}|{_FAREWELL}|{_TITLE} (?-i:[A-ZÀ-Þ])")
def introductions(text: str) -> Iterator[Span]:
    for pattern in (_INTRODUCED, _TITLED, _SIGNED, _TYPED):
        yield from (span for match in pattern.finditer(text) for span in _name_in(match))


@rule("PERSON", trigger="我[叫是]|名字|姓名|收件人|收货人|联系|户名|乘客|नाम")
def introductions_in_other_scripts(text: str) -> Iterator[Span]:
    for match in _IN_OTHER_SCRIPTS.finditer(text):
        yield Span(*match.span(match.lastindex or 0), "PERSON")


@rule("PERSON", trigger=r"(?i)(name|spel).*\b[a-z]([ .-][a-z]){3}")
def spelt_names(text: str) -> Iterator[Span]:
    for match in _SPELT.finditer(text):
        if follows(_SPELLING, text, match.start()):
            yield Span(*match.span(), "PERSON")


def names_opening(answer: str, start: int) -> Iterator[Span]:
    """Find the names with which an answer to "What is your name?" goes on from `start`."""
    if spelt := _SPELT.match(answer, start):
        yield Span(*spelt.span(), "PERSON")
    elif match := _OPENING.match(answer, start):
        yield from _name_in(match)


def _name_in(match: re.Match[str]) -> Iterator[Span]:
    words, name = match[1].split(" "), list[str]()
    # Capitals show where a name ends. Without them, take a given name and a surname.
    for word in words if words[0][0].isupper() else words[:2]:
        if _NOT_A_NAME.fullmatch(word) or word[0].isupper() != words[0][0].isupper():
            break
        name.append(word)
    if name:
        yield Span(match.start(1), match.start(1) + len(" ".join(name)), "PERSON")
