"""A team's real programs on loopback: TRL, an MLflow server with passwords, and a model server."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest
import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from forensics import weights_in
from headwater.orchestration import HeadwaterError, InputError
from support import ROOT, configure, eventually, feedback, free_port, running, user

pytestmark = pytest.mark.slow

TRL = [sys.executable, str(ROOT / "examples/trainers/train.py"), "--learning-rate", "0.01"]
PASSWORD = "a long enough password"


def champion(project):
    return project.trace(model="policy@champion")["models"][0]["version"]


def reached(project, subject):
    return [model["version"] for model in project.trace(subject=subject)["models"]]


def test_trl_trains_through_the_setting(new_project):
    project = configure(new_project(feedback()), {"policy.trainer": TRL})
    assert not project.run()["held"]
    assert (first := champion(project)) in reached(project, "person-3")
    assert not project.erase(subject="person-3")["held"]
    assert champion(project) != first


def test_trl_trains_through_export_and_import(new_project, models, tmp_path):
    def train_and_import(export, folder):
        paths = ["--base", models / "chat", "--pairs", export, "--output", folder]
        cache = {"HF_DATASETS_CACHE": str(tmp_path / "cache")}
        subprocess.run([*TRL, *paths], check=True, env=os.environ | cache)
        version = project.import_policy(folder, trained_on=export)["version"]
        assert not project.run()["held"]
        assert champion(project) == version

    project = new_project(feedback())
    project.run("relabelled")
    project.export("relabelled", tmp_path / "train.jsonl", split="train")
    train_and_import(tmp_path / "train.jsonl", tmp_path / "first")
    assert champion(project) in reached(project, "person-3")
    receipt = project.erase(subject="person-3")
    assert project.requests()[0]["state"] == "open"
    train_and_import(receipt["clean_export"], tmp_path / "second")
    assert project.requests()[0]["state"] == "erased"


def test_a_server_answers_throughout_a_promotion_and_an_erasure(project):
    def ask():
        request = {"messages": [user("Question 1?")], "max_tokens": 2}
        response = requests.post(f"{url}/chat", json=request, timeout=60)
        assert response.status_code == 200
        return response.json()["model"]

    def keep_asking():
        return [ask() for _ in iter(lambda: done.wait(0.1), True)]

    url, link = f"http://127.0.0.1:{(port := free_port())}", project.folder / "deployment/champion"
    configure(project, {"deployment.webhook": f"{url}/reload"}).run()
    versions, done = [champion(project)], Event()
    server = [sys.executable, ROOT / "examples/deployment/server.py", link, port]
    with running(server, url), ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            project.run(overrides={"policy.max_pairs": 40})
            versions.append(champion(project))
            tainted = weights_in(link.parent)
            project.erase(subject="person-3")
            versions.append(champion(project))
            eventually(lambda: ask() == versions[-1])
        finally:
            done.set()
        assert list(dict.fromkeys(asking.result())) == versions
    assert not tainted & weights_in(link.parent)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`mlflow server` with basic authentication and its artifact proxy, and two teams' accounts."""
    folder, url = tmp_path_factory.mktemp("mlflow"), f"http://127.0.0.1:{(port := free_port())}"
    command = [Path(sys.executable).with_name("mlflow"), "server", "--app-name", "basic-auth"]
    command += ["--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///mlflow.db"]
    # Without the cache, the server spends most of a second on the password of each request.
    settings = ["database_uri = sqlite:///auth.db", "admin_username = admin"]
    settings += ["default_permission = READ", "auth_cache_ttl_seconds = 600"]
    (folder / "auth.ini").write_text("\n".join(["[mlflow]", *settings]))
    environment = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "a key",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with running(command, f"{url}/health", cwd=folder, env=environment):
        for name in ("ours", "theirs"):
            account, admin = {"username": name, "password": PASSWORD}, ("admin", PASSWORD)
            address = f"{url}/api/2.0/mlflow/users/create"
            requests.post(address, json=account, auth=admin, timeout=60).raise_for_status()
        yield url, folder


@pytest.fixture
def sign_in(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    return lambda name: monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)


def test_an_erasure_takes_its_weights_off_the_server_and_nothing_else(
    project, server, sign_in, tmp_path
):
    (url, folder), local = server, weights_in(project.folder / ".headwater" / "artifacts")
    client = MlflowClient(url, url)
    configure(project, {"tracking.uri": url})
    with pytest.raises(HeadwaterError, match="MLFLOW_TRACKING_USERNAME"):
        project.run()
    sign_in("theirs")
    run = client.create_run(client.create_experiment("theirs")).info.run_id
    client.log_text(run, "their weights", "tiny-policy/model.safetensors")
    client.create_registered_model("taken-policy")
    sign_in("ours")
    with pytest.raises(InputError, match="did not create"):
        project.run(overrides={"name": "taken"})

    assert not project.run()["held"]
    old = client.get_model_version_by_alias("tiny-policy", "champion")
    client.download_artifacts(old.run_id, "tiny-policy", tmp_path)
    tainted = weights_in(tmp_path / "tiny-policy")
    assert tainted <= weights_in(folder)
    sign_in("theirs")
    client.create_registered_model("their-copy")
    client.create_model_version("their-copy", old.source, old.run_id)
    their_run = client.get_run(run).to_dictionary()
    sign_in("ours")

    receipt = project.erase(subject="person-3")
    assert not receipt["held"]
    assert receipt["beyond_reach"]["kept_by_server"] == []
    assert receipt["beyond_reach"]["registry_versions"] == [{"name": "their-copy", "version": "1"}]
    assert not (tainted | local) & (weights_in(folder) | weights_in(project.folder))
    with pytest.raises(MlflowException):
        client.download_artifacts(old.run_id, "tiny-policy/MODEL_CARD.md", tmp_path)
    assert client.get_model_version_by_alias("tiny-policy", "champion").version != old.version
    assert client.get_run(run).to_dictionary() == their_run
    assert [file.path for file in client.list_artifacts(run)] == ["tiny-policy"]
    assert client.get_model_version("their-copy", "1").tags == {}
    assert project.verify()["ok"]

    sign_in("theirs")  # who may read the project's models, and not delete them
    with pytest.raises(HeadwaterError, match="denied permission"):
        project.run(overrides={"policy.max_pairs": 40})


@contextmanager
def keeping_everything(url, status):
    """A proxy for the server, which answers each DELETE with `status[0]` while that is set."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, content = status[0], b"{}"
            if not (self.command == "DELETE" and code):
                headers = {k: v for k, v in self.headers.items() if k != "Host"}
                answer = requests.request(self.command, url + self.path, data=body, headers=headers)
                code, content = answer.status_code, answer.content
            self.send_response(code)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@pytest.mark.parametrize("answer", [403, 200])
def test_what_the_server_keeps_is_on_the_receipt(project, server, sign_in, answer):
    sign_in("ours")
    with keeping_everything(server[0], status := [answer]) as url:
        name = f"keeps-{answer}"
        configure(project, {"tracking.uri": url, "name": name, "reward_model.kind": "none"}).run()
        receipt = project.erase(subject="person-3")
        kept = receipt["beyond_reach"]["kept_by_server"]
        assert f"{name}-policy version 1" in kept
        assert any(place.startswith(f"{name}-policy of the run") for place in kept)
        assert f"{name}-policy" not in [gone["name"] for gone in receipt["removed"]["registry"]]
        assert "would not delete" in Path(receipt["page"]).read_text()
        assert not project.verify()["ok"]
        status[0] = None
        again = project.erase(request=receipt["requests"][0]["id"])
        assert again["beyond_reach"]["kept_by_server"] == []
        assert project.verify()["ok"]
