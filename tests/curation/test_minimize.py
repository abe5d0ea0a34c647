import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.stage import (
    count_findings,
    leaks,
    minimize,
    minimize_chunk,
    rewrite,
)
from headwater.curation.minimize.texts import COLUMNS, texts_of
from headwater.settings.minimize import DIRECT_TYPES, Minimize
from headwater.storage.cache import Cache
from support import KEY, ListTagger, assistant, frame_of, row, user

NAMES = ["Dana Whitfield", "Omar", "Abraham Lincoln"]


def detector(**policy):
    return Detector(Minimize(policy=policy), [ListTagger(NAMES)], Cache())


DEFAULT = detector()
REDACTING = detector(**dict.fromkeys(DIRECT_TYPES, "redact"))


def rewritten(prompt, a="Yes", b="No", detect=REDACTING):
    sides = {"prompt": [user(prompt)], "a": [assistant(a)], "b": [assistant(b)]}
    [draft] = rewrite([dict.fromkeys(COLUMNS) | sides | {"id": "1", "kind": "pair"}], detect)
    assert draft.fault is None
    return texts_of(draft.row)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("I'm Dana Whitfield, 14 Elm Road", "I'm [PERSON_1], [ADDRESS_1]"),
        ("Who was Abraham Lincoln?", None),
        ("Bind to 127.0.0.1 at 2026-01-05T10:00:00, or 1748503543012", None),
        ("I'm 34 years old. My mother is 61.", "I'm in my 30s. My mother is in their 60s."),
        (
            "A 47-year-old man and his four year old",
            "A 40-something-year-old man and his 3-to-5 year old",
        ),
        ("My aunt is a hundred and two years old", "My aunt is in their 100s"),
        ("[PERSON_1] met Omar", "[PERSON_1] met [PERSON_2]"),
    ],
)
def test_placeholders_and_abstractions(before, after):
    assert rewritten(before)[0] == (after or before)


def test_abstractions_are_true():
    tagger = ListTagger(["Madrid", "Peru"])
    tagger.labels = ["PER"]
    policy = dict.fromkeys(["PLACE", "JOB_TITLE", "NATIONALITY", "BIRTH_DATE"], "abstract")
    detect = Detector(Minimize(policy=policy, labels={"PER": "PLACE"}), [tagger], Cache())
    assert rewritten("I was born on 3 May 1987. Irish nurse in Madrid, not Peru", detect=detect)[
        0
    ] == (
        "I was born on a day in the 1980s. European health worker in a city in Spain, not a country"
        " in South America"
    )


def test_a_value_has_one_placeholder_across_a_pair():
    assert rewritten(
        "I am A@example.com", "To b@example.com, not a@example.com", "a@example.com?"
    ) == [
        "I am [EMAIL_1]",
        "To [EMAIL_2], not [EMAIL_1]",
        "[EMAIL_1]?",
    ]
    assert rewritten("I'm Dana Whitfield", "Hi Dana", "Ask Omar") == [
        "I'm [PERSON_1]",
        "Hi [PERSON_1]",
        "Ask [PERSON_2]",
    ]


@pytest.mark.parametrize("action", ["redact", "surrogate"])
def test_replacements_do_not_betray_the_label(action):
    one, other, detect = "Write to a@corp.io", "Ask b@corp.io", detector(email=action)
    assert rewritten("Q", one, other, detect)[1:] == rewritten("Q", other, one, detect)[:0:-1]


def test_tool_calls_are_redacted_and_stay_json(tmp_path):
    arguments = json.dumps({"card": 4111111111111111, "note": "to\nb@example.com", "n": 2})
    call = {"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}
    [record] = minimize(frame_of(tmp_path, [row("Q", [call])]), REDACTING).rows.to_dicts()
    [after] = json.loads(record["a"][0]["tool_calls"])
    assert json.loads(after["function"]["arguments"]) == {
        "card": 1,
        "note": "to\n[EMAIL_1]",
        "n": 2,
    }


@pytest.mark.parametrize("wrapping", ["{}", "It gave:\n```json\n{}\n```\nSorry."])
def test_a_tool_s_result_keeps_its_layout_and_types(wrapping):
    def result(ssn, password, name):
        inner = json.dumps({"Password": password, "lastName": name})
        return wrapping.format(json.dumps({"z": 1.50, "ssn": ssn, "rows": [inner]}, indent=1))

    sides = {"prompt": [user(result(536904399, "purpleotter", "Okafor"))], "a": [assistant("Ok")]}
    [draft] = rewrite([dict.fromkeys(COLUMNS) | sides | {"id": "1", "kind": "chat"}], REDACTING)
    assert draft.row["prompt"][0]["content"] == result(1, "[SECRET_1]", "[PERSON_1]")


def types_in(value):
    if isinstance(value, dict | list):
        return list(map(types_in, value.values() if isinstance(value, dict) else value))
    return type(value)


@given(
    st.recursive(
        st.sampled_from([4111111111111111, 34, -0.5, True, None, "d@corp.io", 'say "Omar"', "\\"]),
        lambda children: (
            st.lists(children, max_size=3)
            | st.dictionaries(
                st.sampled_from(["ssn", "age", "pin", "a:b", ""]), children, max_size=3
            )
        ),
    ),
    st.sampled_from([DEFAULT, REDACTING]),
)
def test_what_parsed_before_parses_after_with_the_same_types(value, detect):
    sides = {"prompt": [user(json.dumps([value]))], "a": [assistant("Ok")]}
    [draft] = rewrite([dict.fromkeys(COLUMNS) | sides | {"id": "1", "kind": "chat"}], detect)
    after = draft.row["prompt"][0]["content"]
    assert (draft.fault, types_in(json.loads(after))) == (None, types_in([value]))
    assert "41111111" not in after
    assert "corp" not in after


def test_an_id_that_spells_a_name_is_replaced_whole():
    assert rewritten("My user id is Omar_4821", "Looking up Omar_4821")[:2] == [
        "My user id is [HANDLE_1]",
        "Looking up [HANDLE_1]",
    ]


def test_one_side_s_reply_does_not_answer_the_other_s_question():
    assert rewritten("Hi", "What is your name?", "Hello There")[2] == "Hello There"


def test_each_dropped_row_has_its_reason(tmp_path):
    lines = {
        "identical_after_minimizing": row("Q", "Use a@example.com", "Use b@example.com"),
        "redacted": row("I am a@example.com"),
        "detector_error": row("Omar sent poison"),
        None: row("Nobody"),
    }
    rows = frame_of(tmp_path, lines.values())
    output = minimize(rows, DEFAULT)
    reasons = dict(output.decisions.select("id", "reason").iter_rows())
    assert [reasons.get(id_) for id_ in rows["id"]] == list(lines)
    assert output.rows.height == 2
    assert count_findings(rows, output.tables["stand_ins"], DEFAULT).to_list() == [2, 1, 1, 0]


def test_prompts_that_minimizing_makes_one_leave_the_test_split(tmp_path):
    rows = frame_of(tmp_path, [row("I am a@example.com"), row("I am b@example.com"), row("Other")])
    rows = rows.with_columns(split=pl.Series(["train", "test", "test"]))
    assert leaks(minimize_chunk(rows, REDACTING, None, KEY)["outline"])["id"].to_list() == [
        rows["id"][1]
    ]


def test_replies_that_name_different_people_from_the_prompt_still_differ():
    _, a, b = rewritten("Should I ask Omar or Dana Whitfield?", "Ask Omar", "Ask Dana Whitfield")
    assert (a, b) == ("Ask [PERSON_1]", "Ask [PERSON_2]")


def test_the_rescan_knows_a_surrogate_from_a_leak(tmp_path):
    detect = detector(email="surrogate")
    output = minimize(frame_of(tmp_path, [row("I am a@corp.io")]), detect)
    stand_ins = output.tables["stand_ins"]
    assert count_findings(output.rows, stand_ins, detect).to_list() == [0]
    leaky = output.rows.with_columns(segment=pl.lit("a@corp.io"))
    assert count_findings(leaky, stand_ins, detect).item() > 0


def test_a_person_s_own_id_and_name_are_found_from_the_row_s_other_fields(tmp_path):
    fields = {"user_id": "kx-88213", "customer": {"name": "Zuri Vantongeren"}, "email": "z@q.io"}
    text = "re kx-88213: VANTONGEREN here, order 88213"
    rows = frame_of(tmp_path, [row(text) | fields, row("Nothing of mine") | fields])
    assert rows["identifiers"].to_list() == [["Vantongeren", "kx-88213"], None]
    after = minimize(rows, REDACTING).rows
    assert texts_of(after.row(0, named=True))[0] == "re [HANDLE_1]: [PERSON_1] here, order 88213"
    assert after["identifiers"].is_null().all()


@pytest.mark.parametrize(
    ("text", "languages", "fault"),
    [
        ("Gestern habe ich mit der netten Kollegin darüber gesprochen.", "en", "no_tagger_for_de"),
        ("The parcel is late. 请把新卡寄到我的新地址，谢谢你们的帮助", "en", "no_tagger_for_zh"),
        ("Gestern habe ich mit der netten Kollegin darüber gesprochen.", ["en", "de"], None),
        ("The parcel with the brie and the camembert is late.", "en", None),
    ],
)
def test_text_that_no_tagger_reads_is_set_aside(text, languages, fault):
    tagger = ListTagger([], words={"the", "parcel", "with", "and", "is", "late"})
    detect = Detector(Minimize(languages=languages), [tagger], Cache())
    record = dict.fromkeys(COLUMNS) | {"id": "1", "kind": "chat", "a": [user(text)]}
    assert rewrite([record], detect)[0].fault == fault


VALUES = ["4111 1111 1111 1111", "+44 20 7946 0958", "d@corp.io", "14 Elm Road", "536-90-4399"]
VALUES += ["Dana Whitfield", "93.184.216.34", "DE89370400440532013000"]
DETECTORS = [
    detector(**dict.fromkeys(Minimize().actions, action))
    for action in ("redact", "abstract", "surrogate")
]


@given(
    st.lists(
        st.sampled_from([*VALUES, "I'm 34", "call", "password:", "é🙂"]), min_size=1, max_size=5
    ),
    st.sampled_from(["; ", ". ", " and ", "\n\n"]),
    st.sampled_from(DETECTORS),
)
def test_no_value_survives_any_policy(fragments, glue, detect):
    after, *_ = rewritten(glue.join(fragments), detect=detect)
    assert [value for value in VALUES if value in after] == []
