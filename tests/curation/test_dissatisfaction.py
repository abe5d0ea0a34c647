"""A user's next message labels the reply before it."""

import polars as pl
import pytest

from headwater.curation.dissatisfaction import verdict_in, with_verdicts
from headwater.records.comparisons import comparisons
from headwater.records.examples import ranked_replies
from support import assistant, frame_of, user


@pytest.mark.parametrize(
    ("message", "satisfied"),
    [
        ("No, that’s wrong.", False),
        ("thanks but it still doesnt work", False),
        ("Way too long. Try again", False),
        ("You didn't answer my question", False),
        ("That is not even close to what I need", False),
        ("Nice. Remove the last paragraph", False),
        ("But Canberra is the capital", False),
        ("Your second step is flawed", False),
        ("Please remove my card", None),
        ("Too bad. When does it open?", None),
        ("That's not a problem for me", None),
        ("Perfect, thank you!", True),
        ("No problem. And the weather?", None),
        ("What is wrong with my car?", None),
    ],
)
def test_the_next_message_shows_satisfaction(message, satisfied):
    assert verdict_in(message) is satisfied


def test_a_rating_outranks_the_next_message_and_a_bad_reply_is_set_against_a_good_one(tmp_path):
    turns = [
        user("Q"),
        assistant("A"),
        user("Wrong."),
        assistant("B"),
        user("Wrong."),
        assistant("C"),
    ]
    rows = frame_of(tmp_path, [{"messages": turns}]).with_columns(split=pl.lit("train"))
    [record] = rows.to_dicts()
    record["a"][3]["score"] = 1.0
    replies = with_verdicts(ranked_replies(pl.DataFrame([record], rows.schema), "train", 0))
    assert {r.reply[0]["content"]: r.good for r in replies} == {"A": False, "B": True, "C": None}
    [pair] = comparisons([], replies)
    assert pair.sides == [(turns[:3], [turns[3]]), (turns[:1], [turns[1]])]
