"""Votes, corrections and rules become one label per comparison."""

import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.audit.formats import as_trl
from headwater.curation.corrections import Correction, read_corrections
from headwater.curation.features.contrasts import contrasts_of
from headwater.curation.judge import preference
from headwater.curation.relabelling import LabelDecision, relabel
from headwater.curation.reliability import annotator_weights
from headwater.errors import InputError
from headwater.records.schema import version_of
from headwater.steps.accounting import reconcile
from support import frame_of, row, write_lines


def votes(folder, winners):
    lines = [row("Q", w, "B" if w == "A" else "A", judge=n) for n, w in enumerate(winners)]
    return frame_of(folder, lines, annotator_field="judge")


def winners(output):
    return [as_trl(record)["chosen"][0]["content"] for record in output.rows.iter_rows(named=True)]


@given(st.text("AB", min_size=1, max_size=7))
def test_the_majority_wins_whatever_the_order(tmp_path_factory, ballots):
    rows = votes(tmp_path_factory.mktemp("votes"), ballots)
    output, lead = relabel(rows, {}), ballots.count("A") - ballots.count("B")
    assert winners(output) == (["A"] if lead > 0 else ["B"] if lead < 0 else [])
    assert version_of(relabel(rows.reverse(), {}).rows) == version_of(output.rows)
    counts = reconcile(rows, output.rows, output.decisions)
    assert sum(counts.dropped.values()) == len(ballots) - bool(lead)
    for record in output.rows.iter_rows(named=True):
        assert len(record["votes"]) == len(record["people"]) == len(ballots)


def test_flip_reverses_what_was_exported_and_keeps_the_original(tmp_path):
    rows = votes(tmp_path, "BAA")
    [shown] = relabel(rows, {}).rows["id"]
    output = relabel(rows, {shown: Correction("flip"), "unknown": Correction("flip")})
    assert winners(output) == ["B"]
    assert output.rows.select("id", "label", "original_label").row(0) == (shown, 0.0, 1.0)
    assert output.decisions.filter(action="changed")["reason"].to_list() == ["correction"]
    assert output.metrics["unmatched_corrections"] == 1


def test_keep_settles_a_tie_and_drop_removes_the_comparison(tmp_path):
    rows = votes(tmp_path, "AB")
    first, second = rows["id"]
    assert winners(relabel(rows, {second: Correction("keep")})) == ["B"]
    assert (
        relabel(rows, {first: Correction("drop")}).decisions["reason"].to_list()
        == ["correction"] * 2
    )
    with pytest.raises(InputError, match="contradict"):
        relabel(rows, {first: Correction("keep"), second: Correction("keep")})


def test_thumbs_on_one_reply_are_combined(tmp_path):
    lines = [
        {"prompt": "Q", "completion": "A", "label": up, "judge": n}
        for n, up in enumerate([True, False, False])
    ]
    assert relabel(frame_of(tmp_path, lines, annotator_field="judge"), {}).rows[
        "label"
    ].to_list() == [0.0]


def test_a_bad_correction_names_its_line(tmp_path):
    path = write_lines(
        tmp_path / "c.jsonl", [{"id": "a", "action": "flip"}, {"id": "b", "action": "swap"}]
    )
    with pytest.raises(InputError, match=r"c\.jsonl, line 2"):
        read_corrections(path, path.name)


@pytest.mark.parametrize("ballots", ["A", "B", "AB", "BBA"])
def test_a_rule_sets_a_side_whatever_the_votes_and_a_reviewer_overrides_it(tmp_path, ballots):
    rows = votes(tmp_path, ballots)
    [(key, contrast)] = contrasts_of(rows).items()
    overrides = {key: LabelDecision(float(contrast.first == "A"), "rule", "rule:x")}
    output = relabel(rows, {}, overrides)
    assert winners(output) == winners(relabel(output.rows, {}, overrides)) == ["A"]
    changes = output.decisions.filter(action="changed").select(
        "reason", "by", "old_label", "new_label"
    )
    assert changes.rows() in ([], [("rule", "rule:x", 1.0, 0.0)])
    assert changes.height or ballots in ("A", "AB")
    reviewed = relabel(rows, {rows["id"][0]: Correction("keep", "p")}, overrides)
    assert (winners(reviewed), reviewed.rows["decided_by"][0]) == ([ballots[0]], "reviewer:p")


def test_weighted_votes_beat_the_majority_where_some_annotators_guess(tmp_path):
    rng, skills = random.Random(0), [0.95, 0.95, 0.85, 0.5, 0.5, 0.5, 0.5]
    lines = [
        row(f"Q{n}", *("AB" if rng.random() < skill else "BA"), judge=annotator)
        for n in range(200)
        for annotator, skill in enumerate(skills)
    ]
    rows = frame_of(tmp_path, lines)
    weights = annotator_weights(contrasts_of(rows).values())
    plain, weighted = relabel(rows, {}), relabel(rows, {}, weights=weights)
    assert winners(plain).count("A") < 180 < 192 < winners(weighted).count("A")
    assert set(weighted.rows["label_reason"]) == {None, "weighted_vote"}


@pytest.mark.parametrize(
    ("choice", "expected"), [(lambda text: 0, 0), (lambda text: int("A:\nbad" in text), 1)]
)
def test_a_judge_counts_only_where_both_orders_agree(choice, expected):
    judge = SimpleNamespace(choose=lambda prompt, options, owners: choice(prompt[0]["content"]))
    assert (
        preference(judge, "Q", "good", "bad", ())
        == expected
        == -preference(judge, "Q", "bad", "good", ())
    )
