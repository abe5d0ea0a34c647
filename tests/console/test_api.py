"""The JSON API, and the parts of the pages that need no browser."""

import json
from datetime import timedelta

import pytest

from headwater.ledger.entries import Release
from headwater.lineage.restrictions import today
from headwater.orchestration.console import jobs
from headwater.orchestration.reviewing import review_queue
from support import headwater_here, read_lines


def test_trace_answers_as_the_command_does(project, client_of):
    printed = headwater_here("-C", project.folder, "trace", "--subject", "person-3", "--json")
    answer = client_of().post("/api/trace", json={"subject": "person-3"}).json()
    assert answer == json.loads(printed.stdout)
    assert len(answer["rows"]) == 24


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/trace", {}),
        ("/api/trace", {"subjet": "zqx"}),
        ("/api/trace", ["zqx"]),
        ("/api/requests", {"subject": "zqx", "received": "zqx"}),
        ("/api/erase", {}),
        ("/api/erase", {"requests": ["zqx"]}),
        ("/api/promote", {"model": "policy"}),
    ],
)
def test_bad_input_gets_a_reason_and_changes_nothing(project, client_of, path, body):
    ledger = project._context().workspace.ledger
    before, response = ledger.hashes(), client_of().post(path, json=body)
    assert (response.status_code, list(response.json())) == (400, ["error"])
    assert "zqx" not in response.text
    assert (ledger.hashes(), client_of().get("/api/job").json()) == (before, None)


def test_a_spreadsheet_opens_its_requests_once_each_or_none(project, client_of):
    def upload(*lines):
        sheet = ("r.csv", "\r\n".join(["\ufeffSubject;Ticket;Received", *lines]))
        return client_of().post("/requests/file", data={"reference": "T-0"}, files={"file": sheet})

    assert "line 3" in upload("person-1;T-1;", "person-2;T-2;soon").text
    assert project.requests() == []
    day = today() - timedelta(40)
    page = upload("person-1;T-1;", f"person-2;;{day}", "person-1;T-1;").text
    assert [request["reference"] for request in project.requests()] == ["T-1", "T-0"]
    assert page.index("10 days late") < page.index("in 30 days")


def test_a_release_is_recorded_with_its_user_and_never_twice(project, client_of):
    engineer, ledger = client_of("engineer"), project._context().workspace.ledger
    assert engineer.post("/api/promote", json={"reason": "Checked."}).json()["champion"] == "2"
    form = {"model": "policy", "to": "1", "reason": "It rambles."}
    statuses = [engineer.post("/releases/rollback", data=form).status_code for _ in range(2)]
    newest = list(ledger.history(Release, "policy"))[:3]
    assert statuses == [200, 400]
    assert [(r.outcome, r.actor) for r in newest] == [
        ("rolled back", "engineer"),
        ("overridden", "engineer"),
        ("held", None),
    ]


def test_work_that_would_wait_for_a_run_is_refused(project, client_of):
    with project._context().workspace.locked():
        assert client_of().post("/api/promote", json={"reason": "Now."}).status_code == 409
        assert client_of().post("/api/requests", json={"subject": "person-1"}).status_code == 200


def test_a_job_runs_alone_and_one_that_died_says_so(project, client_of):
    workspace = project._context().workspace
    with jobs.job_file(workspace).open("a") as file:
        assert jobs._take_lock(file)
        jobs.write_line(file, kind="retrain", by="owner", started="2026-01-01T00:00:00")
        assert client_of().get("/api/job").json()["state"] == "running"
        assert client_of().post("/retrain").status_code == 409
    assert "stopped before it finished" in client_of().get("/job").text


def test_mislabelled_thumbs_are_doubted_first_and_answers_become_corrections(project, client_of):
    def queue(kind):
        return review_queue(project._context(), 50, kind=kind)

    thumbs, chats = queue("rating"), queue("chat")
    planted = [row for row in thumbs if row["prompt"] in ("Rate 0?", "Rate 1?", "Rate 2?")]
    assert planted == thumbs[: len(planted)] != []
    right = "good" if "Gladly" in thumbs[0]["reply"] else "bad"
    answers = [
        ("thumbs", thumbs[0], right),
        ("chats", chats[0], "neither"),
        ("chats", chats[0], "a"),
    ]
    for name, row, answer in answers:
        form = {"data": {"row": row["id"], "answer": answer}, "follow_redirects": False}
        client_of("engineer").post(f"/review/{name}", **form)
    assert read_lines(project.folder / "corrections.jsonl") == [
        {"id": thumbs[0]["id"], "action": "flip", "by": "engineer"},
        {"id": chats[0]["id"], "action": "drop", "by": "engineer"},
    ]
    assert (len(queue("rating")), len(queue("chat"))) == (len(thumbs) - 1, len(chats) - 1)


def test_replacements_are_shown_unless_their_rows_are_under_a_request(project):
    shown = headwater_here("-C", project.folder, "show", "minimized", "--replacements").stdout
    found = project.replacements()
    [text] = found["rows"][0]["texts"]
    assert {term["term"] for term in found["terms"]} == {f"quokka{n}@corp.io" for n in range(6)}
    assert ("@corp.io" in text["before"], "@example." in text["after"]) == (True, True)
    assert "Compared 6 of 6 changed rows" in shown
    project.open_request(subject="zqx-7", restrict=True)
    assert project.replacements()["rows"] == []
