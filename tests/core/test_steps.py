"""The step contract, on a graph of toy steps."""

import polars as pl
import pytest

from headwater.errors import CheckError, HeadwaterError
from headwater.records.schema import DECISIONS, to_frame
from headwater.settings.loading import parse_settings
from headwater.steps.contract import Check, Context, Rows, Step
from headwater.steps.freshness import asset_statuses
from headwater.steps.runner import run_step
from headwater.workspace.local import Workspace

NO_DECISIONS = to_frame([], DECISIONS)


class Origin(Step):
    name, version, ids, computed = "origin", 1, "abc", 0

    def parameters(self, context):
        return {"ids": self.ids}

    def compute(self, context, attempt):
        self.computed += 1
        return Rows(to_frame({"id": id_, "label": 1.0} for id_ in self.ids), NO_DECISIONS)

    def check(self, context, build):
        enough = build.counts.rows >= context.settings.checks.min_rows
        return [Check("enough", "").result(enough, "Too few.")]


class Middle(Step):
    name, version, inputs = "middle", 1, ("origin",)
    change = staticmethod(lambda rows: rows)

    def parameters(self, context):
        return {}

    def compute(self, context, attempt):
        return Rows(self.change(context.rows(self.inputs[0])), NO_DECISIONS)


class End(Middle):
    name, inputs = "end", ("middle",)


class Toy:
    def __init__(self, folder):
        self.folder = folder
        self.graph = {step.name: step for step in (Origin(), Middle(), End())}

    def context(self, min_rows=2):
        settings = parse_settings("name = 'toy'", {"checks.min_rows": min_rows})
        return Context(Workspace(self.folder), settings)

    def run(self, name, **options):
        return run_step(self.graph[name], self.graph, self.context(**options))


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path)
    toy.first = toy.run("origin").build
    return toy


def test_work_is_done_once_and_again_only_if_its_object_is_damaged(toy):
    origin = toy.graph["origin"]
    origin.ids = "abcd"
    assert asset_statuses(toy.graph, toy.context())["origin"].reason == "changed: ids"
    assert not toy.run("origin").skipped
    origin.ids = "abc"
    assert toy.run("origin").skipped
    assert toy.context().current("origin") == toy.first
    assert toy.run("origin", min_rows=4).error
    assert origin.computed == 2
    (toy.context().folder(toy.first) / "table.parquet").write_bytes(b"")
    assert toy.run("origin").build.version == toy.first.version
    assert origin.computed == 3


def test_a_failed_check_keeps_the_last_good_version_and_blocks_all_below(toy):
    toy.run("middle")
    toy.graph["origin"].ids = "a"
    assert isinstance(toy.run("origin").error, CheckError)
    assert toy.context().current("origin") == toy.first
    with pytest.raises(CheckError, match="origin failed the check enough"):
        toy.run("end")
    assert {s.state for s in asset_statuses(toy.graph, toy.context()).values()} == {"blocked"}
    toy.graph["origin"].ids = "abc"
    toy.run("origin")
    assert toy.run("end").error is None


def test_a_row_cannot_vanish_appear_or_change_without_a_reason(toy):
    faults = [
        lambda rows: rows.head(2),
        lambda rows: pl.concat([rows, rows.head(1)]),
        lambda rows: rows.with_columns(label=0.0),
    ]
    for toy.graph["middle"].change in faults:
        with pytest.raises(HeadwaterError, match="output was discarded"):
            toy.run("middle")
    assert toy.context().workspace.ledger.current("middle") is None


def test_a_library_s_error_does_not_carry_text_out(toy):
    toy.graph["middle"].change = lambda rows: int("private words")
    with pytest.raises(HeadwaterError, match="middle failed with ValueError") as caught:
        toy.run("middle")
    assert "private" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_new_version_of_a_step_or_of_its_library_reruns_it(toy):
    origin = toy.graph["origin"]
    origin.version = 2
    assert asset_statuses(toy.graph, toy.context())["origin"].reason == "changed: code"
    assert not toy.run("origin").skipped
    origin.libraries = ("polars",)
    assert asset_statuses(toy.graph, toy.context())["origin"].reason == "changed: polars"
    assert [toy.run("origin").skipped for _ in range(2)] == [False, True]


def test_a_new_version_of_a_check_repeats_the_check_and_not_the_work(toy):
    origin = toy.graph["origin"]
    origin.checks = (Check("enough", "", version=2),)
    origin.check = lambda *_: [origin.checks[0].result(False, "It is stricter now.")]
    assert asset_statuses(toy.graph, toy.context())["origin"].reason == "changed: checks"
    assert "stricter" in str(toy.run("origin").error)
    assert origin.computed == 1


def test_a_confined_step_reads_no_rows_that_it_did_not_declare(toy):
    toy.run("middle")
    end = toy.graph["end"]
    end.is_confined, end.compute = True, lambda context, _: context.rows("origin")
    with pytest.raises(HeadwaterError, match="To read origin, the step must list it"):
        toy.run("end")
