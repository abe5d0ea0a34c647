import base64
import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from headwater.methods.leaderboard.judges import language_judge, recorded_entrant, recorded_judge
from headwater.methods.leaderboard.placement import blend, draw_comparisons, place_model
from headwater.methods.leaderboard.ratings import Rating, free_for_all, rate
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.methods.leaderboard.votes import read_scores
from headwater.records.questions import RatedOutput
from headwater.records.schema import exchange
from headwater.stats.correlation import spearman


def test_both_updates_give_the_published_ratings():
    assert rate([[("a", "b")]])["a"] == pytest.approx((29.205, 7.194), abs=1e-3)
    five = free_for_all([Rating()] * 5, [3, 5, 4, 1, 2])
    assert [mu for mu, _ in five] == pytest.approx([25, 34.363, 29.058, 15.637, 20.942], abs=1e-3)
    assert free_for_all([Rating()] * 2, [1, 0])[0] == pytest.approx((29.396, 7.171), abs=1e-3)
    assert free_for_all([Rating()] * 2, [1, 1])[0] == pytest.approx((25, 6.458), abs=1e-3)
    upset = free_for_all([Rating(-500, 1), Rating(500, 1), Rating(0, 1)], [2, 1, 1])
    assert np.isfinite(upset).all()


def test_each_vote_on_four_outputs_is_one_ballot(tmp_path):
    orders = {"first": "abcd", "second": "abdc", "third": "bacd"}
    lines = [
        f"Hi,{vote},{name},{order.index(name)}" for vote, order in orders.items() for name in order
    ]
    (path := tmp_path / "votes.csv").write_text("\n".join(["prompt,vote,system,rank", *lines]))
    ballots = read_scores(path, None, 0).ballots
    assert sorted(map(sorted, ballots)) == sorted(
        sorted(combinations(o, 2)) for o in orders.values()
    )
    assert list(rate(ballots)) == list("abcd")
    a, b, c, d = rate([list(combinations("abcd", 2))]).values()
    assert (a.mu + d.mu, b.mu + c.mu, a.sigma) == pytest.approx((50, 50, d.sigma))


def test_the_correction_s_ends_and_its_middle():
    before, after = Rating(20, 4), Rating(30, 2)
    assert (blend(before, after, 1), blend(before, after, 0)) == (after, before)
    assert blend(before, after, 0.5) == pytest.approx((25, math.sqrt(10)))
    assert spearman([1, 1, 1], [1, 2, 3]) == 0
    assert spearman([1, 3, 3, 2], [4, 1, 2, 2]) == pytest.approx(
        stats.spearmanr([1, 3, 3, 2], [4, 1, 2, 2])[0]
    )


def test_a_new_model_is_placed_near_its_true_rating_and_a_mute_judge_changes_nothing():
    rng = np.random.default_rng(0)
    truth = {str(mu): mu for mu in range(15, 36, 2)}
    outputs = [
        RatedOutput(str(prompt), name, score, [], recorded=score)
        for prompt in range(30)
        for name, mu in (truth | {"new": 31}).items()
        for score in [rng.normal(mu, 25 / 6)]
    ]
    board = {name: Rating(mu, 0.3) for name, mu in truth.items()}
    settings = LeaderboardSettings(min_agreement=-1)
    pool = draw_comparisons(outputs, board, settings, 0)
    entrant = recorded_entrant(outputs[11::12])
    placed = place_model(entrant, recorded_judge, pool, board, settings, 0)
    assert (placed.rating.mu, placed.rating.sigma < 0.75) == (pytest.approx(31, abs=2), True)
    assert placed.prompts == 30 < placed.calls
    assert placed.margin > 1.96 * placed.rating.sigma
    mute = place_model(entrant, lambda _: None, pool, board, settings, 0).metrics(board, 0.75)
    assert (mute["rating"], mute["unusable_calls"], mute["sure"]) == (25, 150, 0)


def test_a_vision_judge_is_sent_the_pictures_and_its_ranking_is_read(tmp_path):
    (picture := tmp_path / "a.png").write_bytes(b"pixels")
    outputs = [RatedOutput("p", "s", 1, exchange("Draw"), image=picture)] * 3
    requests = []

    def judge(answer):
        model = SimpleNamespace(generate=lambda chats, _: requests.extend(chats) or [answer])
        return language_judge(model, is_endpoint=True, max_chars=99)(outputs)

    assert judge("A is dull, so: C > A > B") == [-1, -2, 0]
    assert judge("C > C > B") is None
    parts = requests[0][0]["content"]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert urls == [f"data:image/png;base64,{base64.b64encode(b'pixels').decode()}"] * 3
