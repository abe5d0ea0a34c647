from datetime import date

import polars as pl
import pytest

from headwater.ledger.entries import Request
from headwater.lineage.restrictions import Restrictions, covered_by
from support import KEY, frame_of, row

LINES = [
    row("one", who="ann", judge="bob", t="2026-01-01T00:00:00"),
    row("two", who="bob", t="2026-01-02T00:00:00"),
    row("three"),
]


@pytest.fixture
def rows(tmp_path):
    rows = frame_of(tmp_path, LINES, subject_field="who", annotator_field="judge", time_field="t")
    return rows.sort("time", nulls_last=True)


def reasons(rows, requests=(), withdrawn=(), retention_days=None):
    restrictions = Restrictions(
        list(requests), list(withdrawn), retention_days or {}, date(2026, 1, 12)
    )
    return rows.select(restrictions.reason()).to_series().to_list()


def request(action, target, key):
    return Request(id="r", action=action, target=target, keys=[key])


def test_a_request_reaches_authors_and_annotators(rows):
    assert reasons(rows) == [None] * 3
    assert reasons(rows, [request("erase", "subject", KEY.pseudonym("bob"))]) == [
        "erasure_request"
    ] * 2 + [None]
    assert reasons(rows, [request("restrict", "row", rows["copy_key"][2])]) == [
        None,
        None,
        "restriction",
    ]
    assert reasons(rows, [request("erase", "source", "s")]) == ["erasure_request"] * 3


def test_withdrawal_and_retention_apply_per_source(rows):
    assert reasons(rows, withdrawn=["s"]) == ["source_withdrawn"] * 3
    assert reasons(rows, retention_days={"s": 10}) == ["retention_expired", None, None]
    assert reasons(rows, withdrawn=["other"], retention_days={"other": 1}) == [None] * 3


def test_no_request_covers_nothing_in_a_frame_of_many_chunks(rows):
    many = pl.concat([rows] * 4000, rechunk=False)
    assert many.filter(~covered_by([])).height == many.select(covered_by([])).height == 12_000
