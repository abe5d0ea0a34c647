from hypothesis import given
from hypothesis import strategies as st

from headwater.models.policy.recipes.offline import phases
from headwater.records.comparisons import comparisons, examples_in
from headwater.records.examples import Origin, Reply
from support import assistant, pair, user

RATINGS = st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([True, False, None])))


def replies_of(ratings):
    return [
        Reply(
            Origin(id=str(n), opening=str(n), source=source), [user(str(n))], [assistant("A")], good
        )
        for n, (source, good) in enumerate(ratings)
    ]


@given(RATINGS)
def test_every_rated_reply_is_compared_and_only_within_its_source(ratings):
    replies = replies_of(ratings)
    compared = comparisons([], replies)
    rated = {reply.origin.id for reply in replies if reply.good is not None}
    assert rated <= {example.origin.id for example in examples_in(compared)}
    for better, worse in (c.examples for c in compared if len(c.examples) == 2):
        assert better.origin.source == worse.origin.source
        assert (ratings[int(better.origin.id)][1] is not False, worse.good) == (True, False)


@given(RATINGS, st.booleans())
def test_auto_gives_every_example_to_one_recipe_and_imitates_no_bad_reply(ratings, has_pair):
    replies, pairs = replies_of(ratings), [pair("pair", "A", "B")] * has_pair
    planned = phases("auto", pairs, replies)
    used = sorted(example.origin.id for examples in planned.values() for example in examples)
    assert used == sorted(example.origin.id for example in [*pairs, *replies])
    assert planned.get("dpo", []) == pairs
    disliked = {reply.origin.id for reply in replies if reply.good is False}
    assert {reply.origin.id for reply in planned.get("kto", []) if not reply.good} == disliked
