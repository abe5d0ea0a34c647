"""The table of the papers' results, and the rule by which it judges them."""

import importlib
import shutil

import pytest
from scipy.stats import ttest_rel

from support import ROOT

RESULTS = ROOT / "benchmarks" / "results"


@pytest.fixture
def papers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("papers")


def test_a_claim_is_reproduced_only_if_its_whole_interval_agrees(papers):
    scores = {"steady": [3, 4.1, 5.2], "erratic": [9, 1, 4], "baseline": [2, 3, 4]}

    def outcome(method, **options):
        return papers.Outcome.paired(scores, method, "baseline", **options)

    effect = outcome("steady").effect
    expected = ttest_rel(scores["steady"], scores["baseline"]).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(expected)
    assert outcome("steady").verdict == "reproduced"
    assert outcome("erratic").verdict == "not reproduced"
    assert outcome("steady", lower_is_better=True).verdict == "not reproduced"
    assert outcome("steady", too_weak=True).verdict == "needs a larger model"


def test_the_table_is_that_of_the_stored_results_and_each_page_has_its_figure(papers, tmp_path):
    for method, paper in papers.PAPERS.items():
        shutil.copy(RESULTS / f"{method}.json", tmp_path)
        if (page := ROOT / paper["page"] / "README.md").exists():  # a method may be deleted
            assert f"results/{method}.svg" in page.read_text()
    assert papers.report(tmp_path) == (RESULTS / "README.md").read_text()
