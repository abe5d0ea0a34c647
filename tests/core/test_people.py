"""The spellings of an id. pandas and the standard library say how other programs write one."""

import io
import uuid

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.people.ids import canonical_id, is_placeholder, is_rounded, lookalike, spellings


@given(st.integers(-(10**15) + 1, 10**15 - 1))
def test_a_number_that_pandas_turned_into_a_float_is_the_same_id(number):
    column = pd.read_csv(io.StringIO(f"id,other\n{number},1\n,1\n"))["id"]
    written = column.to_csv(index=False, header=False).split()[0]
    assert written != str(number)
    assert canonical_id(written) == str(number)


@given(st.uuids())
def test_every_form_of_a_uuid_is_the_same_id(value):
    forms = [str(value).upper(), value.hex, f"{{{value}}}"]
    assert all(uuid.UUID(form) == value for form in forms)
    if not value.hex.isdigit():
        assert set(map(canonical_id, forms)) == {str(value)}


@given(st.integers(10**11, 10**14))
def test_a_number_in_a_spreadsheet_s_scientific_form_is_rounded(number):
    assert is_rounded(f"{number:.5E}")
    assert not is_rounded(exact := f"{number:.{len(str(number)) - 1}E}")
    assert canonical_id(exact) == str(number)
    assert canonical_id(f"{number % 1000:.5E}") == str(number % 1000)


@given(st.text())
def test_the_canonical_spelling_is_settled_in_one_step(text):
    canonical = canonical_id(text)
    assert canonical_id(canonical) == canonical
    assert {canonical_id(spelling) for spelling in spellings(text)} == {canonical}


@pytest.mark.parametrize(("one", "other"), [("007", "7"), ("Ann", "ann"), ("u-1", "U-1")])
def test_case_and_leading_zeros_make_other_ids_that_look_alike(one, other):
    assert canonical_id(one) != canonical_id(other)
    assert lookalike(one) == lookalike(other)


def test_placeholders_name_nobody():
    assert all(map(is_placeholder, ["deleted-user", "[deleted]", "Anonymous", "N/A", "0", "-1"]))
    assert not any(map(is_placeholder, ["ann", "17", "nan-li", "guest-4412", "a@example.com"]))
