"""The Dagster interface, in a real browser."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support import feedback, free_port, headwater

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1700, "height": 900})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page
        if picture := os.environ.get("HEADWATER_TEST_SCREENSHOT"):
            page.screenshot(path=picture)
        browser.close()


@pytest.fixture
def served(new_project):
    project, ports = new_project(feedback()), [free_port(), free_port()]
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, "ui"]
    command += ["--port", str(ports[0]), "--mlflow-port", str(ports[1])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert any("Ctrl-C" in line for line in server.stderr)
        yield project, *(f"http://127.0.0.1:{port}" for port in ports)
        server.terminate()
        assert server.wait(60) == 0
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def finished_run(page, dagster, count):
    """Open the newest run once it is the `count`th and has ended, and return its status."""
    query = {"query": "{ runsOrError { ... on Runs { results { id status } } } }"}
    for _ in range(300):
        runs = page.request.post(f"{dagster}/graphql", data=query).json()["data"]["runsOrError"][
            "results"
        ]
        if len(runs) == count and runs[0]["status"] in ("SUCCESS", "FAILURE"):
            page.goto(f"{dagster}/runs/{runs[0]['id']}")
            return runs[0]["status"]
        time.sleep(1)
    pytest.fail("the run did not end")


def test_materialize_all_succeeds_and_policy_alone_refuses_after_a_failed_check(served, page):
    project, dagster, mlflow = served
    page.goto(f"{dagster}/asset-groups")
    page.get_by_role("button", name="Materialize all").click(timeout=90_000)
    assert finished_run(page, dagster, 1) == "SUCCESS"
    assert project.status()["models"]["policy"]["champion"] == "1"
    registry = page.request.get(f"{mlflow}/api/2.0/mlflow/registered-models/search").json()
    assert {model["name"] for model in registry["registered_models"]} == {
        "tiny-policy",
        "tiny-reward",
    }

    assert (
        headwater("-C", project.folder, "run", "--set", "filter.max_reply_chars=3").returncode == 1
    )
    page.goto(f"{dagster}/assets/policy")
    page.get_by_role("button", name="Materialize").first.click(timeout=60_000)
    assert finished_run(page, dagster, 3) == "FAILURE"
    expect(page.get_by_text("Refusing to build policy").first).to_be_visible(timeout=30_000)
