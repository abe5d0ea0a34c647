"""Ordinary tables: reading them, and turning them into features."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from headwater.curation.tables import read_table
from headwater.errors import InputError
from headwater.models.serving.columns import encode, text_of
from headwater.models.tables import fit_encoding, fixed_encoding

CELLS = (
    st.none()
    | st.floats()
    | st.integers()
    | st.text(max_size=5)
    | st.booleans()
    | st.lists(st.none())
)


def test_a_table_is_read_past_a_title_and_a_bad_row(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "Export\nUnit Price;Kind\n" + "1,5;a\n" * 20 + "1;2;3;4\n", "utf-16"
    )
    sheet = read_table(path, {"label": ["kind"]}, 0.1)
    assert (sheet.columns, len(sheet.rows)) == (["kind", "unit_price"], 20)
    assert "1 unreadable rows, the first at line 23" in sheet.notes[0]
    assert encode(fixed_encoding(["unit_price"], []), [sheet.rows[3]]).item() == np.arcsinh(1.5)
    with pytest.raises(InputError, match=r"line 23.*Repair"):
        read_table(path, {}, 0)
    with pytest.raises(
        InputError, match=r"features names the column unit_prise.*Did you mean unit_price"
    ):
        read_table(path, {"label": ["kind"], "features": ["unit_prise"]}, 0.1)


def test_numbers_are_standardized_gaps_are_flagged_and_rare_levels_are_not_kept():
    ages, towns = (
        [20, "?", 40.0, "30", None, 50] * 2,
        ["York"] * 6 + ["", "NA", None, "?", " ", "Wren"],
    )
    rows = [{"age": age, "town": town} for age, town in zip(ages, towns, strict=True)]
    plan = fit_encoding(rows, ["age", "town"])
    assert plan[1]["levels"] == ["york", None]
    scaled = StandardScaler().fit_transform(np.c_[[20, np.nan, 40, 30, np.nan, 50] * 2])
    expected = np.c_[
        np.nan_to_num(scaled), np.isnan(scaled), [1] * 6 + [0] * 6, [0] * 6 + [1] * 5 + [0]
    ]
    assert encode(plan, rows) == pytest.approx(expected)


@given(st.lists(CELLS, min_size=1, max_size=12), st.lists(CELLS, max_size=4))
def test_any_cells_give_finite_features_of_one_width(seen, unseen):
    seen, unseen = ([{"a": cell} for cell in cells] for cells in (seen, unseen))
    for plan in (
        fit_encoding(seen, ["a"]),
        fixed_encoding(["a"], []),
        fixed_encoding(["a"], ["a"]),
    ):
        features = encode(plan, unseen)
        assert np.isfinite(features).all()
        assert features.shape == (len(unseen), encode(plan, seen).shape[1])


def test_a_level_is_one_however_it_was_typed_and_a_spreadsheet_s_error_is_a_gap():
    assert {text_of(cell) for cell in ("Caf\u00e9", "cafe\u0301 ", "\uff23af\u00e9")} == {
        "caf\u00e9"
    }
    assert text_of("#DIV/0!") is None
