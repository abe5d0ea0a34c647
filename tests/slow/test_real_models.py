"""The default tagger, and the language-model interface against a real server."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests

from headwater.models.language.access import LanguageModels
from headwater.orchestration import Project
from headwater.settings.schema import Settings
from headwater.settings.table import SMALL_CHAT_MODEL
from headwater.storage.cache import Cache
from support import free_port, user, write_lines

pytestmark = pytest.mark.slow


def test_the_default_detector_tells_private_people_from_the_rest(tmp_path):
    expected = {
        "I'm Dana Whitfield, 14 Elm Road": ["Dana Whitfield", "14 Elm Road"],
        "Who was Abraham Lincoln?": [],
        "Run Flask(__name__) on 127.0.0.1 at 1748503543012.": [],
        "🙂 Merci! Please tell José Núñez that it came.": ["José Núñez"],
        "can you ask marcus oyelaran about it": ["marcus oyelaran"],
        "spoke to darnell on tuesday about flight MIA, booking HATHAT": ["darnell"],
        "The parcel came late. " * 900 + "Ask Ingrid Solheim.": ["Ingrid Solheim"],
    }
    path = write_lines(tmp_path / "rows.jsonl", [{"text": text} for text in expected])
    for text, result in zip(expected, Project(tmp_path).scan(path, field="text"), strict=True):
        assert [text[span["start"] : span["end"]] for span in result["spans"]] == expected[text]


@pytest.fixture
def url():
    port, program = free_port(), Path(sys.executable).with_name("transformers")
    options = ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32", "--device", "cpu"]
    with subprocess.Popen([program, "serve", SMALL_CHAT_MODEL, *options]) as server:
        try:
            while server.poll() is None:
                try:
                    requests.get(f"http://127.0.0.1:{port}/health", timeout=5)
                    break
                except requests.ConnectionError:
                    time.sleep(1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def test_a_real_server_answers_as_the_local_model_does(url, tmp_path):
    served = {"served": {"model": SMALL_CHAT_MODEL, "url": url}}
    access = LanguageModels(Settings(name="x", language_models=served), tmp_path, Cache())
    conversations = [[user("What is the capital of France?")], [user("Count to five.")]]
    remote, local = (
        access.open(name, "", minimized=False) for name in ("served", SMALL_CHAT_MODEL)
    )
    assert remote.generate(conversations, 12) == local.generate(conversations, 12)

    overrides = {
        "language_models": served,
        "minimize": {"search": {"model": "served", "max_tokens": 16}},
    }
    prompt = "I'm Dana Whitfield, a nurse. What is the capital of Spain?"
    result = Project(tmp_path).minimize(prompt, answer="Madrid", overrides=overrides)
    assert result["prompt"].partition(", ")[2].startswith("a [JOB_TITLE_1].")
    assert result["prompt"].endswith("Spain?")
