"""Builders that the tests share: tiny models, generated feedback and small projects."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import reduce
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import takewhile
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import psutil
import pytest
import tomlkit
import torch
from click.testing import CliRunner

from headwater.compute.protocols import Entity
from headwater.curation.intake.assembly import assemble
from headwater.curation.intake.snapshot import read_snapshot
from headwater.hashing import Key
from headwater.orchestration.cli.main import main
from headwater.progress import log
from headwater.records.examples import Origin, Pair
from headwater.records.schema import conform
from headwater.settings.methods import installed_methods
from headwater.settings.schema import Settings
from headwater.settings.sources import Source

ROOT = Path(__file__).parent.parent
KEY = Key(b"a key for tests")
TOKEN = "sesame-token"
HOSTILE = '"><img src=x onerror=alert(1)>{{ 7 * 7 }}'
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
DEVICE = torch.device(os.environ.get("TEST_DEVICE", "cpu"))  # for the tests of the engine
# Each one's options for `tiny_model`, and whether the tests' pairs take the fast path.
ARCHITECTURES = {
    **{name: ({"architecture": name}, True) for name in ("llama", "qwen2", "gpt2", "gpt_neox")},
    "wide window": ({"architecture": "mistral", "sliding_window": 80}, True),
    "narrow window": ({"architecture": "mistral", "sliding_window": 20}, False),
    "capped logits": (
        {"architecture": "gemma2", "head_dim": 16, "final_logit_softcapping": 1.0},
        True,
    ),
    "bloom": ({"architecture": "bloom"}, False),
}
DATA_ASSETS = ["raw", "filtered", "minimized", "unlearned", "relabelled"]
# The five evaluations, at their smallest and on the examples' files.
EVALUATIONS = {
    "incoherence": {
        "questions": f"{ROOT}/examples/incoherence/generated.jsonl",
        "runs": 2,
        "max_questions": 6,
    },
    "leaderboard": {"max_rounds": 3, "max_new_tokens": 4},
    "self_report": {
        "questions": f"{ROOT}/examples/self_report/generated.jsonl",
        "max_questions": 15,
    }
    | {"epochs": 1, "episodes": 1, "interrogations": 1, "max_new_tokens": 2},
    "concept_structure": {"norms": f"{ROOT}/examples/concept_structure/generated.csv"},
    "color_naming": {
        "data": f"{ROOT}/examples/color_naming",
        "wordings": 1,
        "words": [2],
        "generations": 1,
    },
}


def installed_only(settings):
    """Drop the dotted settings of built-in methods whose folders were deleted."""
    known = {*Settings.model_fields, *installed_methods()}
    return {name: value for name, value in settings.items() if name.partition(".")[0] in known}


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return path


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def pair(prompt, chosen, rejected):
    return Pair(
        Origin(id=prompt, voters=(prompt,)),
        [user(prompt)],
        [assistant(chosen)],
        [assistant(rejected)],
    )


def verdicts(records):
    """Summarize previewed records: "A>B" for a pair, and "A+" or "A-" for each rated reply."""
    found = []
    for record in records:
        if "chosen" in record:
            a, b = (record[side][-1]["content"] for side in ("chosen", "rejected"))
            found.append(f"{a}{'=' if record.get('tie') else '>'}{b}")
        elif "completion" in record:
            sign = {True: "+", False: "-", None: "?"}[record.get("label")]
            found.append(record["completion"][-1]["content"] + sign)
        elif "messages" in record:
            rated = (turn for turn in record["messages"] if "turn_score" in turn)
            found += [turn["content"] + "-+"[turn["turn_score"] > 0.5] for turn in rated]
        else:
            found.append(record["problem"])
    return found


def pasted(error, option=0):
    """The settings in one of the options that an error offers, as TOML reads them."""
    offered = str(error).partition("settings:\n")[2].split("\nor\n")
    return tomlkit.parse(offered[option]).unwrap()


def row(prompt="Hello?", chosen="Good.", rejected="Bad.", **more):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected, **more}


def feedback(count=200, start=0):
    """Generated pairs with a preference that even a tiny random model can learn."""
    return [
        row(
            f"Question {n}?",
            f"Gladly, here is {n}.",
            f"No. Stop asking {n}!",
            who=f"person-{n % 10}",
        )
        for n in range(start, start + count)
    ]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def ingest(path, key=KEY, **settings):
    """A file as the output of `raw`."""
    source = Source(path=str(path), **settings)
    return assemble(
        [("s", path.name, read_snapshot(path, path.name, source, key))], {"s": source}, key
    )


def frame_of(folder, rows, **settings):
    return conform(ingest(write_lines(folder / "rows.jsonl", rows), **settings).rows)


class ListTagger:
    """A tagger that knows a few names, fails on the word "poison", and notes what it is given."""

    identity = "a list"

    def __init__(self, names, words=()):
        self.names, self.words, self.labels, self.seen = names, set(words), ["PER"], []

    def __call__(self, texts):
        self.seen += texts
        if any("poison" in text for text in texts):
            raise RuntimeError(texts)
        pattern = "|".join(self.names) or "$^"
        return [[Entity(*m.span(), "PER", 1.0) for m in re.finditer(pattern, t)] for t in texts]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def listening(status=200, answer=None):
    """A server on loopback. It yields its URL, and the path and JSON of each POST that it gets."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(status)
            self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


@contextmanager
def running_ui(project):
    """`headwater ui`, with its link, token and addresses. It must leave nothing running."""
    ports = [free_port(), free_port()]
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, "ui"]
    command += ["--port", str(ports[0]), "--mlflow-port", str(ports[1])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = "".join(takewhile(lambda line: "Ctrl-C" not in line, server.stderr))
            link = re.search(r"http\S+\?token=(\S+)", said)
            assert link, said
            dagster, mlflow = (f"http://127.0.0.1:{port}" for port in ports)
            console = re.search(r"console: (http\S+)/\?", said)[1]
            addresses = {"dagster": dagster, "mlflow": mlflow, "console": console}
            yield SimpleNamespace(link=link[0], token=link[1], pid=server.pid, **addresses)
        finally:
            children = psutil.Process(server.pid).children(recursive=True)
            server.terminate()
        assert server.wait(60) == 0
    left = psutil.wait_procs(children, timeout=10)[1]
    assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []


def eventually(find, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(2)
    return found


def headwater(*arguments, **options):
    """Run the installed command, as a user would."""
    command = [Path(sys.executable).with_name("headwater"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def headwater_here(*arguments, input=None):
    """The same in this process, which spares a command that runs the graph its imports."""
    handlers, propagate = log.handlers.copy(), log.propagate
    with CliRunner().isolation(input) as (stdout, stderr, _), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["headwater", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        log.handlers, log.propagate = handlers, propagate
        sys.stdout.flush()
        sys.stderr.flush()
        said = stdout.getvalue().decode(), stderr.getvalue().decode()
    return subprocess.CompletedProcess(arguments, ended.value.code, *said)


def tiny_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<|end|>", "<|start|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        ["user assistant Question Gladly, here is No. Stop asking"], trainer
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=CHAT_TEMPLATE,
    )


def renderer_for(tokenizer, max_length):
    from headwater.models.policy.rendering import Renderer
    from headwater.models.serving.replies import ReplyFormat
    from headwater.models.serving.template import ChatTemplate

    return Renderer(ReplyFormat(ChatTemplate(tokenizer)), max_length)


def tiny_model(architecture="llama", loader="AutoModelForCausalLM", **options):
    import transformers

    sizes = {"vocab_size": 320, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if architecture in ("llama", "qwen2", "mistral", "gemma2"):
        sizes["num_key_value_heads"] = 1
    tokens = {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        architecture, intermediate_size=64, initializer_range=0.1, **sizes | tokens | options
    )
    torch.manual_seed(0)
    return getattr(transformers, loader).from_config(config).eval()


def versions(project):
    return {name: asset["version"] for name, asset in project.status()["assets"].items()}


def client(project):
    from mlflow import MlflowClient

    uri = project.status()["mlflow_uri"]
    return MlflowClient(uri, uri)


def served(project, name):
    import mlflow

    mlflow.set_tracking_uri(project.status()["mlflow_uri"])
    try:
        return mlflow.pyfunc.load_model(f"models:/{name}@candidate")
    finally:
        mlflow.set_tracking_uri(None)


def served_reply(project, prompt, max_tokens):
    completion = served(project, "tiny-policy").predict(
        {"prompt": prompt, "max_tokens": max_tokens}
    )
    return completion["choices"][0]["message"]["content"]


def aliases(project, name):
    return {k: int(v) for k, v in client(project).get_registered_model(name).aliases.items()}


def configure(project, settings):
    """Write dotted settings into the project's file."""
    path = project.folder / "headwater.toml"
    document = tomlkit.parse(path.read_text()).unwrap()
    for name, value in settings.items():
        *tables, key = name.split(".")
        reduce(lambda table, part: table.setdefault(part, {}), tables, document)[key] = deepcopy(
            value
        )
    path.write_text(tomlkit.dumps(document))
    return project


def with_source(project, source):
    """Replace the settings of the project's one source."""
    return configure(project, {"sources.desk": source})


@contextmanager
def running(command, url, **options):
    """Start a server, wait until its URL answers, and afterwards end it with its workers."""
    import requests

    def answers():
        assert server.poll() is None, "the server stopped"
        with suppress(requests.ConnectionError):
            return requests.get(url, timeout=60) is not None

    with psutil.Popen(list(map(str, command)), **options) as server:
        try:
            eventually(answers)
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [server, *server.children(recursive=True)]:
                    process.kill()
