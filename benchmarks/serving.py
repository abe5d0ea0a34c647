"""Train a small model on generated tool calls, then ask it through Headwater and llama.cpp.

    python benchmarks/serving.py FOLDER --llama-cpp path/to/llama.cpp --server path/to/llama-server

SmolLM2's template has no tools, so the base is a copy with Qwen2.5's template, which TRL ships.
The questions are new ones. Every server is asked with the `openai` client, greedily.
"""

import argparse
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import openai
import tomlkit

from headwater.models.hub import locate
from headwater.orchestration import Project

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ITEM = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": ITEM}}
    for name, text in {"track": "Find a parcel.", "refund": "Refund a purchase."}.items()
]
QUESTIONS = {
    "track": ["Where is my {}?", "Has my {} shipped?", "When does the {} arrive?"],
    "refund": ["I want my money back for the {}.", "Refund the {}, please.", "The {} is broken."],
}
TRAINED = "lamp desk chair kettle rug sofa clock mirror vase shelf towel pillow pan mug fan stool"
NEW = "bicycle helmet guitar blender tent"
PLAIN = [f"Describe a {item} in one sentence." for item in NEW.split()]


def questions(items: str) -> list[tuple[str, dict]]:
    return [
        (question.format(item), {"name": name, "arguments": json.dumps({"item": item})})
        for item in items.split()
        for name, forms in QUESTIONS.items()
        for question in forms
    ]


def train(folder: Path) -> Project:
    original = locate(BASE, "policy.model", folder, download=True).folder
    base = shutil.copytree(original, folder / "base")
    templates = Path(find_spec("trl").origin).with_name("chat_templates")
    shutil.copyfile(templates / "qwen2_5.jinja", base / "chat_template.jinja")
    with (folder / "calls.jsonl").open("w") as file:
        for question, function in questions(TRAINED):
            call = {"id": "call_1", "type": "function", "function": function}
            reply = {"role": "assistant", "content": None, "tool_calls": [call]}
            messages = [{"role": "user", "content": question}, reply]
            print(json.dumps({"messages": messages, "tools": TOOLS}), file=file)
    project = Project.init(folder / "project")
    project.add(folder / "calls.jsonl", name="calls")
    path = project.folder / "headwater.toml"
    tables = {"policy": {"model": str(base), "recipe": "sft", "epochs": 2, "learning_rate": 2e-4}}
    tables |= {"reward_model": {"kind": "none"}, "evaluation": {"own_prompts": PLAIN}}
    path.write_text(tomlkit.dumps(tomlkit.parse(path.read_text()).unwrap() | tables))
    project.run()
    return project


@contextmanager
def serving(*command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key, quiet = random.randbytes(16).hex(), subprocess.DEVNULL
    environment = os.environ | {"HEADWATER_CONSOLE_TOKEN": key, "LLAMA_API_KEY": key}
    command = [*command, "--port", str(port)]
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as server:
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key)
        try:
            while server.poll() is None:
                with suppress(openai.APIError):
                    client.chat.completions.create(model="", messages=user("Hi"), max_tokens=1)
                    break
                time.sleep(1)
            yield client
        finally:
            server.terminate()


def user(text: str) -> list[dict]:
    return [{"role": "user", "content": text}]


def answers(client: openai.OpenAI) -> tuple[list, list[str]]:
    """Return the calls that the model makes for new items, and its replies without tools."""

    def ask(text: str, **options):
        options |= {"model": "", "temperature": 0, "max_tokens": 64}
        return client.chat.completions.create(messages=user(text), **options).choices[0].message

    made = [ask(question, tools=TOOLS).tool_calls or [] for question, _ in questions(NEW)]
    calls = [[(c.function.name, json.loads(c.function.arguments)) for c in cs] for cs in made]
    return calls, [ask(text).content for text in PLAIN]


def count(ones: list, others: list) -> str:
    return f"{sum(a == b for a, b in zip(ones, others, strict=True))} of {len(ones)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="its source tree")
    parser.add_argument("--server", default="llama-server")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    project = train(folder)
    project.export("policy@candidate", folder / "merged")

    headwater = Path(sys.executable).with_name("headwater")
    with serving(headwater, "-C", project.folder, "serve", "--model", "candidate") as client:
        results = {"headwater serve": answers(client)}
    for name, source, kind in [
        ("llama.cpp, in float32", "merged", "f32"),
        ("llama.cpp, in bfloat16", "merged", "auto"),
        ("llama.cpp, in 8 bits", "merged", "q8_0"),
        ("llama.cpp, the base model", "base", "auto"),
    ]:
        gguf = folder / f"{source}-{kind}.gguf"
        convert = [sys.executable, arguments.llama_cpp / "convert_hf_to_gguf.py", folder / source]
        convert += ["--outfile", gguf, "--outtype", kind]
        subprocess.run(convert, check=True, capture_output=True)
        with serving(arguments.server, "--model", gguf, "--jinja") as client:
            results[name] = answers(client)

    right = [[(call["name"], json.loads(call["arguments"]))] for _, call in questions(NEW)]
    our_calls, our_replies = results["headwater serve"]
    for name, (calls, replies) in results.items():
        print(
            f"{name:<26} right calls {count(calls, right)}, same calls {count(calls, our_calls)},"
            f" same replies {count(replies, our_replies)}"
        )
    (folder / "answers.json").write_text(json.dumps(results, indent=1))
