"""Dagster, MLflow and the audit page, in a real browser."""

import json
import time

import pytest
from playwright.sync_api import expect

from browsing import chromium, new_page
from support import feedback, headwater, running_ui

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    with chromium() as browser:
        yield new_page(browser, width=1700)


@pytest.fixture
def served(new_project, page):
    project = new_project(feedback())
    with running_ui(project) as ui:
        assert page.goto(ui.mlflow).status == 401
        page.goto(ui.link)
        assert ui.token not in page.url
        yield project, ui.dagster, ui.mlflow


def finished_run(page, dagster, count):
    """Open the newest run once it is the `count`th and has ended, and return its status."""
    query = {"query": "{ runsOrError { ... on Runs { results { id status } } } }"}
    for _ in range(300):
        response = page.request.post(f"{dagster}/graphql", data=query).json()
        runs = response["data"]["runsOrError"]["results"]
        if len(runs) == count and runs[0]["status"] in ("SUCCESS", "FAILURE"):
            page.goto(f"{dagster}/runs/{runs[0]['id']}")
            return runs[0]["status"]
        time.sleep(1)
    pytest.fail("the run did not end")


def test_from_the_graph_to_mlflow_and_the_audit_page(served, page, tmp_path):
    project, dagster, mlflow = served
    page.goto(f"{dagster}/asset-groups")
    page.get_by_role("button", name="Materialize all").click(timeout=90_000)
    assert finished_run(page, dagster, 1) == "SUCCESS"
    assert project.status()["models"]["policy"]["champion"] == "1"

    page.goto(f"{dagster}/assets/evaluation?view=events")
    run_id = project.show("evaluation")["mlflow_run_id"]
    with page.expect_popup() as opened:
        page.locator(f'a[href^="{mlflow}"][href*="{run_id}?"]').first.click(timeout=60_000)
    expect(opened.value.get_by_text("policy.accuracy").first).to_be_visible(timeout=60_000)
    expect(link := page.locator('a[href*="report.html"]').first).to_be_in_viewport()
    with page.expect_popup() as opened:
        link.click()
    report = opened.value.frame_locator("iframe").first
    expect(report.get_by_text("tiny: evaluation")).to_be_visible(timeout=60_000)

    assert headwater("-C", project.folder, "audit", tmp_path / "pack").returncode == 0
    page.goto((tmp_path / "pack" / "index.html").as_uri())
    expect(page.get_by_role("img").get_by_text("relabelled").last).to_be_visible()
    expect(page.get_by_text("tiny-policy version 1 (candidate and champion)").first).to_be_visible()

    # The run from the command line is the second that Dagster lists.
    assert (
        headwater("-C", project.folder, "run", "--set", "filter.max_reply_chars=3").returncode == 1
    )
    page.goto(f"{dagster}/assets/policy")
    page.get_by_role("button", name="Materialize").first.click(timeout=60_000)
    assert finished_run(page, dagster, 3) == "FAILURE"
    expect(page.get_by_text("Refusing to build policy").first).to_be_visible(timeout=30_000)


def test_a_setting_is_overridden_from_the_launchpad(project, page):
    config = {"folder": str(project.folder), "overrides": ["policy.epochs=2"]}
    with running_ui(project) as ui:
        page.goto(ui.link)
        page.goto(f"{ui.dagster}/assets/policy")
        page.get_by_role("button", name="Materialize").first.click(
            modifiers=["Shift"], timeout=90_000
        )
        editor = page.locator(".CodeMirror").first
        expect(editor).to_contain_text("overrides", timeout=60_000)
        typed = json.dumps({"resources": {"headwater": {"config": config}}})
        editor.evaluate("(editor, text) => editor.CodeMirror.setValue(text)", typed)
        page.get_by_role("dialog").get_by_role("button", name="Materialize").last.click()
        assert finished_run(page, ui.dagster, 2) == "SUCCESS"
    assert project.show("policy")["metrics"]["steps"] == 24
