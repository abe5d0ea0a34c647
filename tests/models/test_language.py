"""The language-model interface, with a stand-in endpoint on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headwater.compute.protocols import RefusedError
from headwater.curation.judge import preference
from headwater.errors import HeadwaterError, InputError
from headwater.models.language.access import LanguageModels
from headwater.models.language.endpoint import Endpoint
from headwater.settings.language_models import ModelAccess
from headwater.settings.schema import Settings
from headwater.storage.cache import Cache
from support import user


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((time.monotonic(), self.headers, body))
        self.server.paths.append(self.path)
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == "hang":
            self.server.released.wait()
            return
        if self.server.script:
            status, answer, headers = self.server.script(body)
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())
            return
        self.send_response(status)
        self.send_header("Retry-After", "1" if status == 429 else "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        echo = body["messages"][-1]["content"].partition("\n")[0].upper()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": echo}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.statuses, httpd.released = [], [], threading.Event()
        httpd.paths, httpd.script = [], None
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.released.set()
        httpd.shutdown()


def access_to(url, cache=None, **options):
    settings = Settings(name="x", language_models={"it": {"model": "m", "url": url, **options}})
    return LanguageModels(settings, None, cache or Cache())


def endpoint(server, cache=None, **options):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    return access_to(url, cache, **options).open("it", "a.setting", minimized=False)


def test_answers_come_in_order_and_each_is_asked_for_once(server, monkeypatch):
    monkeypatch.setenv("ITS_KEY", "k")
    model, texts = endpoint(server, api_key_variable="ITS_KEY"), ["a", "b", "c", "a"]
    for _ in range(2):
        assert model.generate([[user(text)] for text in texts], 5) == ["A", "B", "C", "A"]
    assert [headers["Authorization"] for _, headers, _ in server.requests] == ["Bearer k"] * 3
    assert model.choose([user("no, not yes")], ["Yes", "No"]) == 1
    assert model.choose([user("nothing")], ["Yes", "No"]) is None


@pytest.mark.parametrize("variable", [None, "ITS_KEY"])
def test_nothing_from_the_openai_environment_is_sent(server, monkeypatch, variable):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/ambient")
    custom = ["authorization", "X-Team", "content-type", "User-Agent"]
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "\n".join(f"{name}: ambient" for name in custom))
    monkeypatch.setenv("ITS_KEY", "k")
    assert endpoint(server, api_key_variable=variable).generate([[user("a")]], 5) == ["A"]
    [(_, headers, body)] = server.requests
    assert headers["Authorization"] == (variable and "Bearer k")
    assert headers["Content-Type"] == "application/json"
    assert "ambient" not in str(headers)
    assert "stainless" not in str(headers).lower()  # the client's description of this machine
    assert set(body) == {"model", "messages", "max_tokens", "temperature", "seed"}
    assert server.paths == ["/v1/chat/completions"]


def test_the_environment_s_proxy_is_used_only_for_another_machine(server, monkeypatch):
    """The server is its own proxy. A proxied request names the whole URL, a direct one its path."""
    url = f"http://127.0.0.1:{server.server_port}"
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", url)
    endpoint(server).generate([[user("a")]], 5)
    remote = Endpoint("it", ModelAccess(model="m", url=url), Cache(), use_proxies=True)
    remote.generate([[user("a")]], 5)
    assert server.paths == ["/v1/chat/completions", f"{url}/chat/completions"]


def test_a_missing_answer_or_one_that_is_no_completion_is_explained(server):
    server.statuses = ["hang", 204]
    with pytest.raises(HeadwaterError, match="gave no answer in 1 tries"):
        endpoint(server, retries=0, timeout=0.1).generate([[user("a")]], 5)
    with pytest.raises(InputError, match="did not send a chat completion"):
        endpoint(server).generate([[user("a")]], 5)


def test_it_retries_after_a_time_out_and_waits_as_long_as_it_is_told(server):
    server.statuses = [429, "hang", 503]
    assert endpoint(server, timeout=0.3).generate([[user("a")]], 5) == ["A"]
    times = [when for when, _, _ in server.requests]
    assert len(times) == 4
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "error", "tries"),
    [
        (400, InputError, 1),
        (413, RefusedError, 1),
        (401, InputError, 1),
        (307, InputError, 1),
        (503, HeadwaterError, 2),
    ],
)
def test_a_failure_is_named_and_quotes_nothing(server, status, error, tries):
    server.statuses = [status] * 9
    with pytest.raises(error, match=str(status)) as raised:
        endpoint(server, retries=1).generate([[user("secret")]], 5)
    assert "secret" not in str(raised.value).lower()
    assert len(server.requests) == tries


def completion(content, reason="stop"):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": reason}]}, {}


def refusal(message):
    return 400, {"error": {"message": message}}, {}


def test_a_reasoning_model_gets_the_options_and_the_room_that_it_needs(server):
    def reasoning_model(body):
        for option in ("max_tokens", "temperature"):
            if option in body:
                return refusal(f"Unsupported parameter: '{option}' is not supported here.")
        has_room = body["max_completion_tokens"] > 500
        return completion("Yes") if has_room else completion(None, "length")

    server.script = reasoning_model
    assert endpoint(server).choose([user("Is it?")], ["Yes", "No"]) == 0


@pytest.mark.parametrize(
    "answer",
    [completion(None, "length"), completion(""), completion("<think>No doubt", "length")],
)
def test_an_empty_answer_is_an_error_and_is_not_cached(server, answer):
    model, server.script = endpoint(server), lambda _: answer
    with pytest.raises(HeadwaterError, match="empty answer") as raised:
        model.generate([[user("a")]], 5)
    assert not isinstance(raised.value, RefusedError)  # callers go on after one of those
    server.script = None
    assert model.generate([[user("a")]], 5) == ["A"]


@pytest.mark.parametrize(
    "content",
    [
        "<think>No doubt about it.</think>\nYes",
        "No doubt about it.</think>Yes",
        [{"type": "thinking", "thinking": "No doubt."}, {"type": "text", "text": "Yes"}],
    ],
)
def test_reasoning_is_not_the_answer(server, content):
    server.script = lambda _: completion(content)
    assert endpoint(server).choose([user("Is it?")], ["Yes", "No"]) == 0


@pytest.mark.parametrize(
    "answer",
    [refusal("This exceeds the maximum context length."), completion("", "content_filter")],
)
def test_a_refused_comparison_is_no_tie(server, answer):
    server.script = lambda _: answer
    assert preference(endpoint(server), "Q", "one", "other", ()) is None
    server.script = lambda _: completion("Reply A")
    assert preference(endpoint(server), "Q", "one", "other", ()) == 0


@pytest.mark.parametrize("header", [{"Retry-After": "0.3"}, {"retry-after-ms": "300"}])
def test_a_wait_may_be_a_fraction_of_a_second(server, header):
    answers = [(429, {}, header), completion("A")]
    server.script = lambda _: answers.pop(0)
    assert endpoint(server).generate([[user("a")]], 5) == ["A"]
    assert server.requests[1][0] - server.requests[0][0] >= 0.3


def test_azure_s_address_keeps_its_version_and_no_other_query_is_taken(server, monkeypatch):
    monkeypatch.setenv("ITS_KEY", "k")
    url = f"http://127.0.0.1:{server.server_port}/openai/deployments/it"
    access = access_to(f"{url}?api-version=2025-01-01", api_key_variable="ITS_KEY")
    assert access.open("it", "", minimized=True).generate([[user("a")]], 5) == ["A"]
    assert server.paths == ["/openai/deployments/it/chat/completions?api-version=2025-01-01"]
    assert server.requests[0][1]["api-key"] == "k"
    with pytest.raises(ValueError, match="api_key_variable"):
        access_to(f"{url}?key=secret")


def test_unminimized_text_leaves_the_machine_only_by_a_setting():
    """`prepare` only reads the settings, and connects to nothing."""
    url = "https://models.invalid/v1"
    with pytest.raises(InputError, match=r"language_models\.it\.send_unminimized"):
        access_to(url).prepare("it", "a.setting", minimized=False)
    access_to(url).prepare("it", "a.setting", minimized=True)
    access_to(url, send_unminimized=True).prepare("it", "a.setting", minimized=False)


def test_forgetting_a_row_overwrites_its_answers_and_keeps_the_others(server, tmp_path):
    cache = Cache(tmp_path / "cache.db")
    model = endpoint(server, cache)
    model.generate([[user("marker one")], [user("marker two")]], 5, owners=[["1"], ["2"]])
    model.generate([[user("marker unowned")]], 5)
    assert cache.forget(["1"]) == 2
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert [word in stored for word in (b"MARKER ONE", b"MARKER TWO", b"UNOWNED")] == [
        False,
        True,
        False,
    ]


def test_a_local_model_scores_chooses_and_refuses(models):
    model = LanguageModels(Settings(name="x"), models, Cache()).open("chat", "", minimized=False)
    options = ["a", "b", "c"]
    scores = model.score([user("Hi")], options)
    assert scores[1] == pytest.approx(model.score([user("Hi")], ["b"])[0], abs=1e-4)
    assert model.choose([user("Hi")], options) == scores.index(max(scores))
    one, two = (model.generate([[user("Hi")]], 8, 1.0, seed) for seed in (1, 2))
    assert one != two
    with pytest.raises(RefusedError, match="over_max_length"):
        model.generate([[user("x" * 5000)]], 8)
