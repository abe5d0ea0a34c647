import json
import re
from datetime import date
from ipaddress import ip_address, ip_network

import pytest
from dateutil.parser import parse
from hypothesis import given
from hypothesis import strategies as st
from stdnum import iban, luhn

from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.stage import rewrite
from headwater.curation.minimize.surrogates.record import Surrogates
from headwater.curation.minimize.texts import COLUMNS
from headwater.hashing import Key
from headwater.settings.minimize import Minimize
from headwater.storage.cache import Cache
from support import KEY, ListTagger

DETECT = Detector(Minimize(), [ListTagger(["Mia Li", "Dana Whitfield"])], Cache())
SEEDS = st.text(max_size=8)


def minimized(*turns, key=KEY, **more):
    record = {"id": "1", "kind": "chat", "a": [{"content": turn} for turn in turns]}
    [draft] = rewrite([dict.fromkeys(COLUMNS) | record | more], DETECT, key=key)
    assert draft.fault is None
    return [turn["content"] for turn in draft.row["a"]]


@pytest.mark.parametrize(
    ("type_", "value", "form"),
    [
        ("PERSON", "Dana Whitfield", r"[A-Z][a-z]+ [A-Z][a-z]+"),
        ("PERSON", "K. VAN DIJK", r"[A-Z]\. VAN [A-Z]+"),
        ("PERSON", "林晓梅", r"[\u4e00-\u9fff]{2,4}"),
        ("EMAIL", "dana.w84@corp.io", r"[a-z]+\.[a-z]\d\d@example\.com"),
        ("EMAIL", "dana [at] corp [dot] io", r"[a-z]+ \[at\] example \[dot\] com"),
        ("PHONE", "(312) 804-7719 x44", r"\([2-9]\d\d\) 555-01\d\d x\d\d"),
        ("PHONE", "+44 20 7946 0958", r"\+44 77 0090 0\d{3}"),
        ("PHONE", "06 71 42 90 18", r"06 39 98 \d\d \d\d"),
        ("NATIONAL_ID", "536-90-4399", r"666-\d\d-\d{4}"),
        ("ACCOUNT_ID", "CUS-204511", r"CUS-\d{6}"),
        ("CARD", "11/27", r"0[1-9]/3\d"),
        ("SECRET", "Tr0ut!river", r"[A-Z][a-z]\d[a-z]{2}![a-z]{5}"),
        ("SECRET", "vier acht zwei", r"(?:(?:null|eins|zwei|drei|vier|fünf|s\w+|acht|neun) ?){3}"),
        ("ADDRESS", "14 Elm Road, Apt 4B", r"[1-9]\d [A-Z][a-z]+ Road, Apt \d[A-Z]"),
        ("ADDRESS", "Hauptstraße 5", r"[A-Z][a-z]+straße \d"),
        ("PERSONAL_URL", "https://t.me/danaw", r"https://example\.com/[a-z]+"),
    ],
)
@given(seed=SEEDS)
def test_a_surrogate_has_its_value_s_form(type_, value, form, seed):
    made = Surrogates()(value, type_, seed)
    assert re.fullmatch(form, made)
    assert made != value


@given(SEEDS)
def test_surrogates_are_valid_and_reserved(seed):
    def made(value, type_):
        return Surrogates()(value, type_, seed)

    card = made("4539148803436467", "CARD")
    assert (card[:6], luhn.is_valid(card)) == ("400000", True)
    assert iban.is_valid(made("GB82 WEST 1234 5698 7654 32", "IBAN"))
    networks = map(ip_network, ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"])
    assert any(ip_address(made("93.184.216.34", "IP_ADDRESS")) in network for network in networks)


@given(st.dates(date(1932, 1, 1), date(2024, 1, 1)), SEEDS)
def test_a_date_is_one_other_date_however_it_is_written(day, seed):
    surrogates, formats = Surrogates(), ["%Y-%m-%d", "%d %B %Y", "%m/%d/%Y", "%b %d, %Y"]
    made = [surrogates(day.strftime(form), "BIRTH_DATE", seed) for form in formats]
    [other] = {parse(text).date() for text in made}
    assert other != day
    assert abs(other.year - day.year) < 5


@given(st.text(min_size=1, max_size=24), st.sampled_from(list(Minimize().actions)), SEEDS)
def test_any_text_has_a_surrogate_of_any_type(value, type_, seed):
    surrogates = Surrogates()
    surrogates.draw_ages([value], seed)
    assert isinstance(surrogates(value, type_, seed), str)


def test_what_belonged_together_still_does():
    said, call, result, reply = minimized(
        "I'm Mia Li, my user id is mia_li_3668. Call +1 312 804 7719.",
        json.dumps({"user_id": "mia_li_3668", "phone": "3128047719"}),
        json.dumps({"email": "mia.li3668@corp.io", "card": 4539148803436467}),
        "Mia, I used the card ending in 6467.",
    )
    first, last, id_, phone = re.fullmatch(
        r"I'm (\w+) (\w+), my user id is (\w+)\. Call \+1 ([\d ]+)\.", said
    ).groups()
    number = id_.rpartition("_")[2]
    assert id_ == f"{first}_{last}_{number}".lower() != "mia_li_3668"
    assert json.loads(call) == {"user_id": id_, "phone": phone.replace(" ", "")}
    email, card = json.loads(result).values()
    assert email == f"{first}.{last}{number}@example.com".lower()
    assert reply == f"{first}, I used the card ending in {card % 10_000:04}."


def test_a_prompt_keeps_its_surrogates_and_no_other_conversation_or_project_shares_them():
    def number(opening, reply="Ok", key=KEY):
        return minimized(opening, "My account is 5377190244", reply, key=key)[1]

    assert number("Hi") == number("Hi", "Write to a@corp.io")
    assert len({number("Hi"), number("Hello"), number("Hi", key=Key(b"another"))}) == 3


@given(st.lists(st.integers(1, 109), min_size=2, max_size=4, unique=True))
def test_different_ages_stay_different(ages):
    texts = minimized(*(f"aged {age}" for age in ages))
    assert len(set(texts)) == len(ages)


def test_two_ages_of_a_decade_keep_their_order():
    [text] = minimized("I'm 92, and my sister is 93.")
    mine, hers = map(int, re.findall(r"\d+", text))
    assert 90 <= mine < hers <= 99
    assert {mine, hers}.isdisjoint([92, 93])


def test_words_that_are_cleared_stay():
    cleared = {"dana", "whitfield"}
    [text] = minimized("Dana Whitfield, meet Mia Li", cleared=cleared)
    assert text.startswith("Dana Whitfield, meet ")
    assert "Mia" not in text
