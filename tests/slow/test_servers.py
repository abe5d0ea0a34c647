"""The real daemon, and the registered models behind MLflow's own server."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil
import pytest
import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from forensics import files_holding
from support import (
    ROOT,
    aliases,
    client,
    configure,
    eventually,
    feedback,
    free_port,
    listening,
    running_ui,
    user,
    write_lines,
)

pytestmark = pytest.mark.slow


def ticks(instance, name):
    states = (state for state in instance.all_instigator_state() if state.instigator_name == name)
    return [
        t
        for state in states
        for t in instance.get_ticks(state.instigator_origin_id, state.selector_id)
    ]


def test_the_daemon_does_the_week_s_work_by_itself(project):
    def skipped(name):
        return {tick.skip_reason for tick in ticks(instance, name)}

    schedule = {"cron": "* * * * *", "timezone": "Asia/Tokyo", "settle_seconds": 2, "erase": True}
    instance = dg.DagsterInstance.from_config(str(project.folder / ".headwater" / "dagster"))
    with (
        listening() as (url, heard),
        running_ui(configure(project, {"schedule": schedule, "notify.webhook": url})),
    ):
        eventually(lambda: "Nothing has changed since the last run." in skipped("retraining"))
        assert len(instance.get_runs()) == 1  # the one that made the project

        write_lines(project.folder / "data" / "week2.jsonl", feedback(40, start=200))
        eventually(lambda: aliases(project, "tiny-policy")["candidate"] == 2)
        assert any(tick.run_ids for tick in ticks(instance, "new_files"))

        project.open_request(subject="person-3")
        eventually(lambda: project.requests()[0]["state"] == "erased")

        write_lines(project.folder / "data" / "week3.jsonl", ["{broken"] * 100)
        [notice, *_] = eventually(
            lambda: [body for _, body in heard if body["event"] == "run_failed"]
        )
        assert "week3.jsonl, line 1" in notice["text"]


@pytest.mark.guarantee(13)
def test_only_the_token_opens_what_listens(project, monkeypatch):
    with running_ui(project) as ui:
        for address in (f"{ui.dagster}/server_info", f"{ui.mlflow}/version", ui.console):
            assert requests.get(address, timeout=60).status_code == 401
            with requests.Session() as browser:
                browser.get(ui.link, timeout=60)
                assert browser.get(address, timeout=60).status_code == 200
        registry = MlflowClient(ui.mlflow, ui.mlflow)
        with pytest.raises(MlflowException, match="401"):
            registry.get_registered_model("tiny-policy")
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", ui.token)
        assert registry.get_model_version_by_alias("tiny-policy", "champion").version == "1"

        processes = psutil.Process(ui.pid).children(recursive=True)
        ports = {
            f"http://{connection.laddr.ip}:{connection.laddr.port}"
            for process in processes
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert ports == {ui.dagster, ui.mlflow, ui.console}
        sockets = [c.laddr for p in processes for c in p.net_connections("unix") if c.laddr]
        assert {Path(path).parent.stat().st_mode & 0o777 for path in sockets} == {0o700}
        assert not any(ui.token in " ".join(process.cmdline()) for process in processes)
    assert files_holding(project.folder, ui.token) == []


def test_a_run_that_stops_with_the_servers_is_launched_again(project):
    instance = dg.DagsterInstance.from_config(str(project.folder / ".headwater" / "dagster"))
    write_lines(project.folder / "more" / "rows.jsonl", feedback(100, start=200))
    configure(project, {"sources.more.path": "more", "schedule.new_files": False}).run()
    champion = aliases(project, "tiny-policy")["champion"]
    with running_ui(configure(project, {"sources.more.withdrawn": True})):
        eventually(lambda: instance.get_runs()[0].status == dg.DagsterRunStatus.STARTED)
    assert not instance.get_runs()[0].is_success
    tags = client(project).get_model_version("tiny-policy", champion).tags
    assert tags["headwater.erasure_status"] == "tainted"
    with running_ui(project):
        eventually(lambda: aliases(project, "tiny-policy").get("champion") != champion)


@contextmanager
def started(program, *arguments, ready, **options):
    scripts, port = Path(sys.executable).parent, free_port()
    environment = os.environ | options.pop("env") | {"PATH": f"{scripts}:{os.environ['PATH']}"}
    command = [scripts / program, *arguments, "--host", "127.0.0.1", "--port", str(port)]

    def is_ready():
        assert server.poll() is None
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}{ready}", timeout=30).ok

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's is ignored
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as server:
        try:
            eventually(is_ready)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def test_mlflow_serves_both_champions(project):
    def ask(name, *bodies):
        command = ["models", "serve", "-m", f"models:/{name}@champion", "--env-manager", "local"]
        environment = {"MLFLOW_TRACKING_URI": project.status()["mlflow_uri"]}
        with started("mlflow", *command, ready="/ping", env=environment, cwd=project.folder) as url:
            return [
                requests.post(f"{url}/invocations", json=body, timeout=60).json() for body in bodies
            ]

    messages = [user("Question 7?")]
    expected = "".join(project.chat(max_tokens=5)(messages)).strip()
    direct, wrapped = ask(
        "tiny-policy",
        {"messages": messages, "max_tokens": 5, "temperature": 0},
        {"inputs": {"messages": messages}, "params": {"max_tokens": 5}},
    )
    for completion in (direct, wrapped["predictions"]):
        assert completion["choices"][0]["message"]["content"] == expected
    replies = ["Gladly, here is 7.", "No. Stop asking 7!"]
    records = [{"prompt": "Question 7?", "response": reply} for reply in replies]
    [scores] = ask("tiny-reward", {"dataframe_records": records})
    assert scores["predictions"][0] > scores["predictions"][1]


def test_dagster_dev_loads_the_workspace_file(project):
    environment = {"HEADWATER_PROJECT": str(project.folder)}
    query = {"query": "{ assetNodes { assetKey { path } } instance { info } }"}
    with started("dagster", "dev", ready="/server_info", env=environment, cwd=ROOT) as url:
        answer = requests.post(f"{url}/graphql", json=query, timeout=120).json()["data"]
    assert {node["assetKey"]["path"][0] for node in answer["assetNodes"]} >= {"raw", "release"}
    assert "telemetry:\n  enabled: false" in answer["instance"]["info"]
