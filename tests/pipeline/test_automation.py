"""What each tick of the schedule and the sensors decides. The slow suite runs the real daemon."""

import time
from datetime import date, timedelta
from types import SimpleNamespace

import dagster as dg
import polars as pl
import pytest
import requests

from forensics import files_holding
from headwater.curation.intake.arrival import being_written
from headwater.lineage.restrictions import today
from headwater.notices import announce
from headwater.orchestration import InputError, triggers
from headwater.orchestration.retries import cancel_abandoned_runs, next_run_key
from headwater.settings.loading import parse_settings
from support import client, configure, feedback, listening, row, write_lines


def tick(project, sensor, cursor=None):
    context = dg.build_sensor_context(cursor=cursor)
    return project.definitions().resolve_sensor_def(sensor)(context), context.cursor


def launches(project, sensor):
    outcome, _ = tick(project, sensor)
    return outcome.job_name if isinstance(outcome, dg.RunRequest) else None


def test_a_scheduled_tick_works_only_if_something_changed(project):
    configure(project, {"schedule": {"cron": "0 3 * * 1", "timezone": "Europe/Berlin"}})
    schedule = project.definitions().resolve_schedule_def("retraining")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * 1", "Europe/Berlin")
    assert not schedule.evaluate_tick(dg.build_schedule_context()).run_requests
    configure(project, {"policy.epochs": 2})
    assert schedule.evaluate_tick(dg.build_schedule_context()).run_requests


@pytest.mark.parametrize(
    "bad",
    [{"cron": "weekly"}, {"cron": "0 25 * * 1"}, {"timezone": "Europe/Bree"}, {"timezone": "../x"}],
)
def test_a_bad_schedule_is_refused(project, bad):
    with pytest.raises(InputError, match="Bad setting schedule"):
        configure(project, {"schedule": bad}).definitions()


def test_a_new_file_is_taken_once_it_is_whole(project):
    configure(project, {"schedule.settle_seconds": 0})
    (project.folder / "data" / "week1.jsonl").touch()
    assert launches(project, "new_files") is None
    path = write_lines(project.folder / "data" / "week2.jsonl", feedback(2, start=200))
    whole = path.read_text()
    path.write_text(whole[:-9])
    assert launches(project, "new_files") is None
    path.write_text(whole)
    assert launches(project, "new_files") == "retrain"
    assert tick(project, "new_files")[0].run_key == tick(project, "new_files")[0].run_key
    with project._context().workspace.locked():
        assert launches(project, "new_files") is None
    assert launches(configure(project, {"schedule.settle_seconds": 600}), "new_files") is None


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.xlsx"])
def test_every_cut_of_a_file_counts_as_unfinished(tmp_path, name):
    path, frame = tmp_path / name, pl.DataFrame([row()])
    if name == "a.xlsx":
        frame.to_pandas().to_excel(path)
    else:
        getattr(frame, "write_" + path.suffix[1:].replace("jsonl", "ndjson"))(path)
    settings = parse_settings('name = "x"\nsources.s.path = "a.*"\nschedule.settle_seconds = 0')
    whole = path.read_bytes()
    assert being_written(tmp_path, settings) == []
    for length in (0, 1, len(whole) // 2, len(whole) - 25):
        path.write_bytes(whole[:length])
        assert being_written(tmp_path, settings) == [name]


def test_a_request_retrains_and_is_erased_only_when_asked(project):
    assert launches(project, "requests") is None
    request = project.open_request(subject="person-3")
    assert launches(project, "requests") == "retrain"
    outcome, _ = tick(configure(project, {"schedule.erase": True}), "requests")
    assert outcome.job_name == "erase"
    assert outcome.run_config == {"ops": {"suppress": {"config": {"requests": [request["id"]]}}}}
    project.cancel_request(request["id"])
    assert launches(project, "requests") is None


def test_a_withdrawn_source_is_tagged_and_retrained(project):
    def status():
        return (
            client(project).get_model_version("tiny-policy", "1").tags["headwater.erasure_status"]
        )

    outcome, cursor = tick(configure(project, {"sources.desk.withdrawn": True}), "requests")
    assert (outcome.job_name, status()) == ("retrain", "tainted")
    outcome, _ = tick(configure(project, {"sources.desk.withdrawn": False}), "requests", cursor)
    assert (type(outcome), status()) == (dg.SkipReason, "clean")


def test_a_stopped_run_is_launched_again(project):
    project.open_request(subject="person-3")
    sensor = project.definitions().resolve_sensor_def("requests")
    instance = dg.DagsterInstance.ephemeral()

    def run_key():
        return sensor(dg.build_sensor_context(instance=instance)).run_key

    first = run_key()
    tags = {"dagster/run_key": first}
    instance.add_run(dg.DagsterRun("retrain", tags=tags, status=dg.DagsterRunStatus.STARTED))
    assert run_key() == first  # Dagster launches nothing for a key that it has seen
    cancel_abandoned_runs(instance)
    assert run_key() != first


def test_an_interrupted_run_is_retried_after_a_pause_and_a_failed_one_is_not(monkeypatch):
    instance = dg.DagsterInstance.ephemeral()

    def key_after(error, key):
        @dg.op
        def step():
            raise error

        job = dg.job(name="work")(lambda: step() and None)
        job.execute_in_process(
            instance=instance, raise_on_error=False, tags={"dagster/run_key": key}
        )
        return next_run_key(instance, key.split()[0])

    assert key_after(dg.Failure("A file cannot be read."), "failed") == "failed"
    assert (retry := key_after(KeyboardInterrupt(), "stopped")) != "stopped"
    assert key_after(KeyboardInterrupt(), retry) == retry
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert next_run_key(instance, "stopped") not in ("stopped", retry)


def test_a_new_file_is_due_until_it_reaches_the_release(project):
    configure(project, {"schedule.settle_seconds": 0, "policy.epochs": 2})
    assert launches(project, "new_files") is None  # stale, but not for a file
    write_lines(project.folder / "data" / "week2.jsonl", feedback(2, start=200))
    before, _ = tick(project, "new_files")
    project.run("raw")
    assert tick(project, "new_files")[0].run_key == before.run_key


def test_expired_rows_are_erased_only_when_asked(project):
    retention = {"sources.desk.time_field": "time", "sources.desk.retention_days": 30}
    write_lines(project.folder / "data" / "week1.jsonl", [row(who="ann", time="2020-01-01")])
    configure(project, retention).run("raw")
    configure(project, {"as_of": today() + timedelta(31)})  # the champion's rows have no time
    with listening() as (url, received):
        outcome, cursor = tick(configure(project, {"notify.webhook": url}), "retention")
        tick(project, "retention", cursor)
    assert (outcome.job_name, project.requests()) == ("retrain", [])
    assert [notice["event"] for _, notice in received] == ["rows_expired"]
    configure(project, {"schedule.erase": True, "as_of": today()})
    assert launches(project, "retention") == "erase"


@pytest.mark.parametrize(
    ("url", "has_card"),
    [
        ("https://prod-1.westus.logic.azure.com:443/workflows/1/triggers/manual", True),
        ("https://a.b.environment.api.powerplatform.com/powerautomate/automations/1", True),
        ("https://hooks.example.com/a.logic.azure.com/", False),
    ],
)
def test_a_teams_workflow_gets_an_adaptive_card(monkeypatch, url, has_card):
    def post(_, json, **options):
        sent.update(json)
        return SimpleNamespace(status_code=202)

    sent = {}
    monkeypatch.setattr(requests, "post", post)
    announce(parse_settings(f'name = "x"\nnotify.webhook = "{url}"'), "run_failed", "Oh.", job="j")
    if has_card:
        [attachment] = sent.pop("attachments")
        assert sent.pop("type") == "message"
        assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        assert attachment["content"]["type"] == "AdaptiveCard"
        assert attachment["content"]["body"][0]["text"] == "x: Oh."
    assert sent.keys() == {"event", "project", "at", "text", "job"}


def test_a_deadline_is_announced_once_a_day_until_it_is_heard(project, monkeypatch):
    request = project.open_request(subject="person-3", received=date(2026, 3, 1))

    def announced(day, cursor=None, status=200):
        monkeypatch.setattr(triggers, "today", lambda: date.fromisoformat(day))
        with listening(status) as (url, received):
            configure(project, {"notify.webhook": url})
            return tick(project, "deadlines", cursor)[1], received

    assert announced("2026-03-23")[1] == []
    cursor, [(_, notice)] = announced("2026-03-24")
    assert notice["due"] == {request["id"]: "2026-03-31"}
    assert announced("2026-03-24", cursor)[1] == []
    assert announced("2026-03-25", cursor, status=500)[0] == cursor


def test_a_failure_reaches_the_webhook_without_text(project):
    write_lines(project.folder / "data" / "bad.jsonl", ['{"prompt": "zqxsecret'] * 50)
    with listening() as (url, received), pytest.raises(InputError) as failure:
        project.run("raw", overrides={"notify.webhook": f"{url}/zqxtoken"})
    [(_, notice)] = received
    assert (notice["event"], notice["text"]) == ("run_failed", f"tiny: {failure.value}")
    assert "zqx" not in str(notice)
    assert files_holding(project.folder / ".headwater", "zqxtoken") == []
