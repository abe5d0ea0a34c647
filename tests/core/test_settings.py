import re
import runpy
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.errors import InputError
from headwater.orchestration import Project
from headwater.settings.loading import (
    format_overrides,
    load_settings,
    parse_overrides,
    parse_settings,
)
from support import ROOT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy]\nepoch = 2", "policy.epoch. The nearest valid name is policy.epochs"),
        ("[polcy]\nepochs = 2", "The nearest valid name is policy."),
        ("[filter]\nepochs = 2", "The nearest valid name is policy.epochs"),
        ("[sources.a]\npath = 'x'\nlicense = 'MIT'", "is sources.a.licence"),
        ("[sources.' a']\npath = 'x'", "printable characters"),
        ("[sources.a]", "sources.a.path is required"),
        ("[policy]\nbeta = nan", "Bad setting policy.beta"),
        ("[policy", "line 2"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_settings(f"name = 'x'\n{text}\n")


def test_overrides_are_toml_or_bare_text():
    overrides = parse_overrides(["policy.epochs=3", "policy.model=org/name", "as_of=2026-01-02"])
    settings = parse_settings("name = 'x'", overrides)
    assert (settings.policy.epochs, settings.policy.model) == (3, "org/name")
    assert settings.as_of == date(2026, 1, 2)


@given(st.text() | st.integers(0, 9) | st.booleans() | st.dates() | st.lists(st.text()))
def test_an_override_survives_the_trip_through_dagster(value):
    assert parse_overrides(format_overrides({"a.b": value})) == {"a.b": value}


def test_every_commented_setting_of_a_new_project_is_valid(tmp_path):
    Project.init(tmp_path / "my project")
    text = (tmp_path / "my project" / "headwater.toml").read_text()
    marks = re.finditer(r"(?m)^# (?=\w+ = )", text)
    each = [parse_settings(text[: mark.start()] + text[mark.end() :]) for mark in marks]
    assert {settings.name for settings in each} == {"my-project"}
    assert {settings.policy.max_pairs for settings in each} == {None, 512}


def test_add_keeps_comments_and_extends_a_source(tmp_path):
    project = Project.init(tmp_path, name="x")
    before = (tmp_path / "headwater.toml").read_text()
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).touch()
        project.add(tmp_path / name, name="desk", licence="MIT")
    with pytest.raises(InputError, match="does not exist"):
        project.add(tmp_path / "absent.jsonl", name="desk")
    assert (tmp_path / "headwater.toml").read_text().startswith(before)
    assert load_settings(tmp_path).sources["desk"].path == ["a.jsonl", "b.jsonl"]


def test_the_reference_pages_match_the_code():
    for path, text in runpy.run_path(ROOT / "docs" / "reference.py")["pages"]().items():
        assert path.read_text() == text, "run `make reference`"
