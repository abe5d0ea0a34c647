"""Who gets in, what each role may do, and what a request cannot smuggle in or out."""

import re

import pytest
from starlette.testclient import TestClient

from forensics import files_holding
from headwater.ledger.entries import Request
from headwater.orchestration.console import api
from headwater.orchestration.console.access import token_of
from headwater.orchestration.console.app import console_app
from headwater.orchestration.console.pages import (
    audit,
    erasure,
    overview,
    releases,
    requests,
    review,
)
from support import HOSTILE, TOKEN, configure, headwater_here

HOME = "http://127.0.0.1:8300"
# Every route that is not listed is open to all three roles.
RESTRICTED = {
    "officer": "POST /people, POST /people/export, POST /requests, POST /requests/file,"
    " POST /requests/x/cancel, POST /requests/x/attest, GET /erasure, POST /erasure,"
    " GET /review/minimizing, POST /review/minimizing, POST /review/minimizing/allow,"
    " POST /api/trace, POST /api/access, POST /api/requests, POST /api/requests/x/cancel,"
    " POST /api/erase/plan, POST /api/erase",
    "engineer": "POST /retrain, POST /releases/promote, POST /releases/rollback, GET /review/x,"
    " POST /review/x, POST /api/promote, POST /api/rollback",
}


def routes():
    for module in (overview, requests, erasure, releases, review, audit, api):
        for route in module.router.routes:
            yield from (f"{verb} {re.sub(r'{.*?}', 'x', route.path)}" for verb in route.methods)


@pytest.mark.guarantee(13)
def test_each_role_reaches_only_its_own_routes(client_of, monkeypatch):
    monkeypatch.setattr("headwater.orchestration.console.jobs.launch", lambda *_, **__: None)

    def refused(name, status):
        client = client_of(name)
        answers = {r: client.request(*r.split(), follow_redirects=False) for r in routes()}
        return {route for route, answer in answers.items() if answer.status_code == status}

    privacy, release = (set(listed.split(", ")) for listed in RESTRICTED.values())
    assert refused("reader", 403) == privacy | release
    assert refused("officer", 403) == release
    assert refused("engineer", 403) == privacy
    assert refused("stranger", 401) == set(routes())


def test_a_user_who_is_taken_off_the_list_is_out_at_once(project, client_of):
    assert client_of("officer").get("/api/job").status_code == 200
    configure(project, {"console.users": {"reader": "read"}})
    assert client_of("officer").get("/api/job").status_code == 401


def test_a_proxy_names_the_user_only_when_told_to(project, client_of):
    def opened_by(client, subject):
        response = client.post("/api/requests", json={"subject": subject})
        ledger = project._context().workspace.ledger
        return ledger.latest(Request, response.json()["id"]).actor if response.is_success else None

    named = {"X-Email": "officer"}
    assert opened_by(client_of(**named), "person-1") == "owner"
    configure(project, {"console.user_header": "X-Email", "console.url": "https://hw.example.com"})
    public = {"Host": "hw.example.com", "Origin": "https://hw.example.com"}
    assert opened_by(client_of(**named, **public), "person-2") == "officer"
    assert opened_by(client_of(), "person-3") is None
    assert opened_by(client_of(**{"X-Email": "stranger"}), "person-3") is None
    assert opened_by(client_of("reader", **named), "person-3") is None
    assert opened_by(client_of(**named, Host="other.example.com"), "person-3") is None


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": HOME}, 303),
        ({}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_form_must_come_from_the_console(project, headers, status):
    browser = TestClient(console_app(project.folder, TOKEN, "cookie"), HOME)
    assert TOKEN not in str(browser.get(f"/console.js?token={TOKEN}").url)
    form = {"data": {"subject": "person-1"}, "headers": headers, "follow_redirects": False}
    assert browser.post("/requests", **form).status_code == status
    assert len(project.requests()) == (status == 303)


def test_a_user_s_link_needs_a_lasting_token(project, monkeypatch):
    command = ("-C", project.folder, "console", "--link", "officer")
    assert headwater_here(*command).returncode == 2
    monkeypatch.setenv("HEADWATER_CONSOLE_TOKEN", TOKEN)
    assert headwater_here(*command).stdout == f"{HOME}/?token={token_of('officer', TOKEN)}\n"


def test_users_text_stays_text(client_of):
    owner = client_of()
    pages = [
        owner.post(
            "/releases/rollback", data={"model": "reward_model", "to": 1, "reason": HOSTILE}
        ),
        owner.post("/people", data={"subject": "zqx-7"}),
        owner.post("/people", data={"mention": HOSTILE}),
        owner.get("/review/minimizing"),
        owner.post("/requests", data={"subject": "person-1", "reference": HOSTILE}),
        owner.post("/requests/search", data={"ticket": HOSTILE}),
    ]
    for page in pages:
        assert "&lt;img" in page.text, page.url
        assert "<img" not in page.text
        assert "default-src 'self'" in page.headers["content-security-policy"]


def test_a_person_s_id_is_stored_nowhere_and_is_in_no_address(project, client_of):
    owner, person = client_of(), {"subject": "zqx-7"}
    sheet = {"file": ("zqx-7.csv", "subject\nzqx-7\n")}
    pages = [owner.post(path, data=person) for path in ("/people", "/people/export", "/requests")]
    pages += [owner.post("/requests/file", files=sheet), owner.get("/erasure")]
    addresses = [a for page in pages for a in re.findall(r'(?:href|action)="(.*?)"', page.text)]
    assert all(page.status_code == 200 for page in pages)
    assert "zqx" not in " ".join([*addresses, *(str(page.url) for page in pages)])
    assert files_holding(project.folder / ".headwater", "zqx-7") == []


def test_a_fault_shows_no_data_and_a_large_body_is_refused(client_of, monkeypatch):
    monkeypatch.setattr("headwater.orchestration.Project.status", lambda _: {}["zqx"])
    failed = client_of().get("/")
    assert (failed.status_code, "zqx" in failed.text) == (500, False)
    assert client_of().post("/api/trace", content=bytes(2**20 + 1)).status_code == 413
