"""Each page's main task in Chromium, by keyboard alone. `make test-browser` runs the quick part."""

import json
import re
import zipfile
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from browsing import chromium, faults, new_page, press, running_console
from forensics import files_holding
from headwater.lineage.restrictions import today
from headwater.orchestration import Project
from headwater.orchestration.console.access import token_of
from support import TOKEN, aliases, read_lines

PAGES = ["", "requests", "releases", "audit", "job", "review/minimizing"]
PAGES += ["review/pairs", "review/thumbs", "review/chats"]
JOB_SECONDS = 240

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def sign_in(browser, project):
    """Return a function that opens a page of the project's console as a user, or as its owner."""
    with running_console(project) as address:

        def open_page(name=None, path=""):
            page = new_page(browser)
            page.goto(f"{address}/{path}?token={token_of(name, TOKEN) if name else TOKEN}")
            return page

        yield open_page


def follow(page, name):
    with page.expect_navigation(timeout=60_000):
        press(page, name)


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path()


def await_job(page):
    expect(page.locator("#job")).not_to_have_attribute(
        "data-state", "running", timeout=1000 * JOB_SECONDS
    )


def open_request_for(page, subject, ticket):
    follow(page, "Requests")
    press(page, "Their id", subject)
    follow(page, "Look up")
    press(page, "Ticket number", ticket)
    follow(page, "Open the request")


@pytest.mark.browser
def test_each_role_does_its_task_and_is_offered_no_other(project, sign_in):
    engineer = sign_in("engineer", "releases")
    assert faults(engineer) == []
    press(engineer, "Why overrule", "Read its answers.")
    follow(engineer, "Promote version 2")
    assert aliases(project, "tiny-policy")["champion"] == 2

    officer = sign_in("officer", "review/minimizing")
    officer.keyboard.press("s")
    expect(officer.get_by_role("heading", name="2 of 6")).to_be_visible()
    officer.keyboard.press("d")
    expect(officer.get_by_role("status")).to_have_text("Saved.")
    [correction] = read_lines(project.folder / "corrections.jsonl")
    assert correction == {"id": project.replacements()["rows"][1]["id"], "action": "drop"} | {
        "by": "officer"
    }
    open_request_for(officer, "person-3", "T-42")
    follow(officer, "See the plan")
    expect(officer.get_by_text("tiny-policy version 2 is in production")).to_be_visible()
    assert faults(officer) == []

    reader = sign_in("reader")
    expect(reader.locator(".badge", has_text="tainted")).to_have_count(2)
    for page, path in [(reader, "Requests"), (engineer, "Requests")]:
        follow(page, path)
        expect(page.get_by_text("T-42")).to_be_visible()
        assert page.get_by_role("button").all_inner_texts() == ["Find"]
    follow(officer, "Releases")
    expect(officer.get_by_role("button")).to_have_count(0)


@pytest.mark.slow
def test_a_request_goes_from_the_lookup_to_the_letter(project, sign_in):
    page = sign_in("officer", "requests")
    press(page, "Their id", "zqx-7")
    follow(page, "Look up")
    assert faults(page, "person") == []
    assert len(read_lines(downloaded(page, "Download all of it"))) == 6
    open_request_for(page, "zqx-7", "T-42")
    assert faults(page, "request") == []
    follow(page, "See the plan")
    assert faults(page, "plan") == []
    press(page, "I understand", "Space")
    follow(page, "Erase 6 rows")
    assert faults(page, "job-running") == []
    page.close()

    page = sign_in("officer", "job")
    await_job(page)
    assert faults(page, "job-done") == []
    follow(page, "The letter to send")
    assert faults(page, "request-erased") == []
    expect(page.get_by_text("by officer")).to_have_count(3)
    letter = " ".join(downloaded(page, "Download the letter").read_text().split())
    assert ("T-42" in letter, "6 conversations (12 messages)" in letter) == (True, True)
    assert not re.search(r"/|[\da-f]{12}|gate", letter)
    assert project.verify(receipt=downloaded(page, "Download the signed receipt"))["ok"]
    follow(page, "Read the receipt")
    for secret in ("zqx-7", "quokka", TOKEN):
        assert files_holding(project.folder / ".headwater", secret) == []

    page = sign_in("reader", "audit")
    follow(page, "Write a new pack")
    await_job(page)
    with zipfile.ZipFile(downloaded(page, "Download the audit pack")) as pack:
        pack.extractall(project.folder / "unpacked")
    folder = project.folder / "unpacked" / "audit-pack"
    assert project.verify(pack=folder)["ok"]
    for file in (folder / "index.html", *folder.glob("receipts/*/receipt.html")):
        page.goto(file.as_uri())
        assert faults(page, f"pack-{file.stem}") == []


@pytest.mark.slow
def test_reviews_reach_the_next_run_and_a_release_is_rolled_back(project, sign_in):
    page = sign_in("engineer", "review/pairs")
    for queue, keys in {"Pairs": "n", "Thumbs": "gn", "Chats": "n"}.items():
        follow(page, queue)
        for number, key in enumerate(keys, start=2):
            page.keyboard.press(key)
            expect(page.get_by_role("heading", name=f"{number} of")).to_be_visible()
    follow(page, "Releases")
    press(page, "Why roll back", "It prefers long replies.")
    follow(page, "Roll back to version 1")
    assert aliases(project, "tiny-reward") == {"candidate": 2, "champion": 1}
    follow(page, "Overview")
    follow(page, "Retrain now")
    await_job(page)
    assert project.show("relabelled")["dropped"]["correction"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("size", ["empty", "normal", "crowded"])
def test_every_page_fits_a_phone_and_passes_axe(browser, project, tmp_path, size):
    if size == "empty":
        project = Project.init(tmp_path / "empty")
    with running_console(project) as address:
        (page := new_page(browser)).goto(f"{address}/requests?token={TOKEN}")
        if size == "crowded":
            days = (today() - timedelta(n % 35) for n in range(1000))
            lines = [f"person-{n},T-{n},{day}" for n, day in enumerate(days)]
            (sheet := tmp_path / "sheet.csv").write_text(
                "\n".join(["subject,ticket,received", *lines])
            )
            press(page, "Open many requests")
            page.get_by_label("The spreadsheet").set_input_files(sheet)
            follow(page, "Open the requests")
            expect(page.get_by_role("status")).to_have_text("Recorded 1,000 requests.")
        found = {}
        for path in [*PAGES, *["erasure"] * (size == "crowded")]:
            assert page.goto(f"{address}/{path}", timeout=120_000).status in (200, 409), path
            found[path] = faults(page, f"{size}-{path.replace('/', '-') or 'overview'}")
    assert not any(found.values()), json.dumps(found, indent=1)
