"""From a file to the rows of `raw`: ids, people, times and the lines set aside."""

import gzip
import json
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from headwater.audit.formats import as_trl
from headwater.curation.intake.files import find_files, was_rotated_away
from headwater.curation.intake.questions import AmbiguousFileError
from headwater.curation.intake.values import parse_time
from headwater.errors import InputError
from headwater.records.schema import conform, version_of
from headwater.settings.sources import Source
from support import KEY, assistant, feedback, frame_of, ingest, row, user, write_lines

TURNS = [user("Hi"), assistant("Hello"), user("Capital of France?")]
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Capital of France?\n\nAssistant:"
PARIS, LONDON = [assistant("Paris")], [assistant("London")]


def exported(rows):
    """Return rows as TRL objects without ids, in a fixed order."""
    objects = [as_trl(record) for record in conform(rows).iter_rows(named=True)]
    return sorted(({k: v for k, v in o.items() if k != "id"} for o in objects), key=json.dumps)


@pytest.mark.parametrize(
    "line",
    [
        {"chosen": f"{TRANSCRIPT} Paris", "rejected": f"{TRANSCRIPT} London"},
        row(TRANSCRIPT, " Paris ", " London"),
        row(TURNS, PARIS, LONDON),
        row(TURNS, "Paris", "London"),
        {"chosen": TURNS + PARIS, "rejected": TURNS + LONDON},
        row("Hi", TURNS + PARIS, TURNS + LONDON),
    ],
)
def test_every_paired_layout_gives_the_same_pair(tmp_path, line):
    assert exported(frame_of(tmp_path, [line])) == [row(TURNS, PARIS, LONDON)]


def test_conversations_may_part_before_their_last_turn(tmp_path):
    a, b = [assistant("A"), user("More"), assistant("C")], [assistant("B")]
    line = {"chosen": [user("Q"), *a], "rejected": [user("Q"), *b]}
    assert exported(frame_of(tmp_path, [line])) == [row([user("Q")], a, b)]


def test_ratings_and_chats_share_the_schema(tmp_path):
    lines = [{"prompt": "Q", "completion": "Paris", "label": False}, {"messages": TURNS + PARIS}]
    assert exported(frame_of(tmp_path, lines)) == [
        {"messages": TURNS + PARIS},
        {"prompt": [user("Q")], "completion": PARIS, "label": False},
    ]


def test_the_format_the_path_and_the_order_do_not_enter_the_version(tmp_path):
    rows = feedback(5) + feedback(1)
    plain = write_lines(tmp_path / "a.jsonl", rows)
    (tmp_path / "b").write_bytes(
        gzip.compress(write_lines(tmp_path / "r", rows[::-1]).read_bytes())
    )
    (tmp_path / "c").write_bytes(plain.read_text().replace("\n", "\r\n\r\n").encode("utf-16"))
    (tmp_path / "d").write_bytes(plain.read_text().encode("utf-8-sig"))
    pl.DataFrame(rows).write_parquet(tmp_path / "e")
    outputs = [conform(ingest(tmp_path / name).rows) for name in ("a.jsonl", *"bcde")]
    assert len({version_of(rows) for rows in outputs}) == 1
    assert outputs[0]["id"].n_unique() == 6


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"prompt": "cut off', "invalid_json"),
        (b"[1]", "not_an_object"),
        (b'{"text": "x"}', "unknown_layout"),
        (b'{"prompt": "Q", "chosen": "A"}', "missing_field"),
        (b'{"chosen": "Paris ", "rejected": "London"}', "no_prompt"),
        (b'{"prompt": "Q", "completion": "A", "label": "maybe"}', "label_is_not_up_or_down"),
        (b'{"messages": [{"role": "wizard", "content": "x"}]}', "unknown_role"),
        (b'{"prompt": "\\ud83d", "chosen": "A", "rejected": "B"}', "not_valid_text"),
        (b'{"a":' * 100 + b"1" + b"}" * 100, "too_deeply_nested"),
        (b"[" * 100_000, "too_deeply_nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_line_is_set_aside_by_file_line_and_reason(tmp_path, line, reason):
    good = json.dumps(row()).encode()
    (tmp_path / "f.jsonl").write_bytes(b"\n".join([good, b"", line, good]))
    output = ingest(tmp_path / "f.jsonl")
    assert output.rows.height == 2
    assert output.decisions.select("file", "line", "reason").rows() == [("f.jsonl", 3, reason)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"{}\n" * 999)[:-9], "unfinished compressed"),
        (b"PAR1 and no more", "unfinished Parquet"),
        (gzip.compress(b"x" * 2**25), "line 1 is longer than the limit"),
    ],
    ids=["gzip", "parquet", "bomb"],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=f"^f.*{message}"):
        ingest(tmp_path / "f")


def test_a_row_has_several_people_and_no_names(tmp_path):
    lines = [row(meta={"users": [7.0, "007"]}, judge="7", note="undeclared")]
    rows = frame_of(tmp_path, lines, subject_field="meta.users", annotator_field="judge")
    assert {(p["role"], p["pseudonym"]) for p in rows["people"][0]} == {
        ("author", KEY.pseudonym("7")),
        ("author", KEY.pseudonym("007")),
        ("annotator", KEY.pseudonym("7")),
    }
    assert "undeclared" not in str(rows.to_dicts())


def test_a_misspelt_subject_field_is_refused(tmp_path):
    with pytest.raises(InputError, match="has the declared field 'user_idd'"):
        frame_of(tmp_path, [row(user_id=1)], subject_field="user_idd")


@pytest.mark.parametrize(
    "value",
    ["2001-09-09T01:46:40Z", "2001-09-09 03:46:40+02:00", 10**9, "1000000000", 10**12, 10**18],
)
def test_times_are_read_into_utc(value):
    assert parse_time(value) == datetime.fromisoformat("2001-09-09T01:46:40")


def test_a_gone_file_counts_as_rotated_only_if_its_source_would_take_it(tmp_path):
    write_lines(tmp_path / "data" / "new.jsonl", [])
    for path in ("data/*.jsonl", "./data", "**/*.jsonl"):
        assert list(find_files(tmp_path, Source(path=path))) == ["data/new.jsonl"]
        assert was_rotated_away(tmp_path, Source(path=path), "data/old.jsonl")
        assert not was_rotated_away(tmp_path, Source(path=path), "data/new.jsonl")
    assert not was_rotated_away(tmp_path, Source(path="*.jsonl"), "data/old.jsonl")


FIELDS = st.sampled_from(
    [
        "prompt",
        "chosen",
        "rejected",
        "completion",
        "label",
        "messages",
        "role",
        "content",
        "tools",
        "t",
    ]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text() | st.just("user"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=10,
)


@given(st.lists(st.dictionaries(FIELDS, ANY_JSON), max_size=5))
def test_any_json_is_read_or_set_aside(tmp_path_factory, lines):
    path = write_lines(tmp_path_factory.mktemp("fuzz") / "f.jsonl", [*lines, row(t=None)])
    try:
        output = ingest(path, time_field="t", subject_field="t")
    except AmbiguousFileError:
        reject()
    assert output.rows.height + output.decisions.height == len(lines) + 1
