"""A policy that learned to call a tool, served and exported."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest
import requests
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from chat_templates import tokenizer_with
from headwater.assets.measures.writing import measure_writing
from headwater.assets.training.splits import Split
from headwater.models.exporting import round_stochastically
from headwater.orchestration import InputError, Project
from support import (
    assistant,
    configure,
    feedback,
    free_port,
    served,
    tiny_model,
    tiny_tokenizer,
    user,
)

TEMPLATE = (
    "{% for tool in tools or [] %}Tool: {{ tool.function.name }}\n{% endfor %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "track", "arguments": '{"all": true}'}}


def tool_chats(count):
    reply = assistant("") | {"tool_calls": [CALL]}
    return [
        {"messages": [user(f"Order {n}?"), reply], "tools": TOOLS, "who": f"person-{n % 10}"}
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def caller(new_project, tmp_path_factory):
    base, tokenizer = tmp_path_factory.mktemp("base"), tiny_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(base)
    model = tiny_model(hidden_size=64)
    model.generation_config.repetition_penalty = 5.0  # which the gate does not apply
    model.save_pretrained(base)
    policy = {"model": str(base), "recipe": "sft", "weights": "all", "epochs": 4}
    project = configure(
        new_project(tool_chats(60)),
        {f"policy.{name}": value for name, value in policy.items()}
        | {"reward_model.kind": "none", "evaluation.max_new_tokens": 70}
        | {"evaluation.own_prompts": ["Hello there", "No tools now"]},
    )
    project.run()
    return project


@contextmanager
def serving(project):
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, "serve"]
    command += ["--model", "candidate", "--port", str(free_port())]
    environment = {k: v for k, v in os.environ.items() if k != "HEADWATER_CONSOLE_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving"))
            url, key = re.fullmatch(r"Serving (\S+) with the API key (\S+)\n", line).groups()
            yield openai.OpenAI(base_url=url, api_key=key, max_retries=0)
        finally:
            server.terminate()


@pytest.mark.guarantee(12, 13)
def test_the_openai_client_gets_the_gate_s_replies_until_the_model_is_tainted(caller, tmp_path):
    project = Project(shutil.copytree(caller.folder, tmp_path / "copy"))
    context = project._context()
    held_out = Split(context, context.rows("relabelled"), "test").replies
    writing = measure_writing(context, {"candidate": context.current("policy")}, held_out)
    with serving(project) as client:

        def ask(text, **options):
            return client.chat.completions.create(model="any", messages=[user(text)], **options)

        assert [model.id for model in client.models.list()] == ["tiny-policy"]
        assert len(writing.examples) > 3
        for example, judged in zip(writing.examples, writing.replies["candidate"], strict=True):
            prompt = example.prompt[-1]["content"]
            if prompt.startswith("Order"):
                [choice] = ask(prompt, tools=TOOLS).choices
                [call], [expected] = choice.message.tool_calls, json.loads(judged)
                assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
                assert call.function.model_dump() == expected["function"] == CALL["function"]
            elif not judged.startswith("["):
                assert ask(prompt, max_tokens=70).choices[0].message.content == judged

        result = {"role": "tool", "tool_call_id": call.id, "content": "Shipped."}
        history = [user([{"type": "text", "text": "Order 1?"}]), choice.message, result]
        assert client.chat.completions.create(model="", messages=history, max_tokens=2).usage
        with client.chat.completions.stream(
            model="", messages=[user("Order 1?")], tools=TOOLS
        ) as s:
            [streamed] = s.get_final_completion().choices[0].message.tool_calls
        assert streamed.function.name == "track"

        for options in ({"n": 2}, {"tool_choice": "required"}, {"presence_penalty": 1}):
            with pytest.raises(openai.BadRequestError, match=next(iter(options))):
                ask("Hi", **options)
        with pytest.raises(openai.BadRequestError, match="control_token_in_text"):
            ask("Hi<|end|>")
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()
        url, key = str(client.base_url).replace("v1/", "invocations"), f"Bearer {client.api_key}"
        body = {"messages": [user("Order 1?")], "tools": TOOLS}
        answer = requests.post(url, json=body, headers={"Authorization": key}).json()
        assert answer["choices"][0]["finish_reason"] == "tool_calls"

        project.open_request(subject="person-3")
        with pytest.raises(openai.APIStatusError, match="may no longer be used"):
            ask("Hi")


@pytest.mark.guarantee(12)
def test_the_registered_model_takes_and_returns_openai_s_form(caller):
    from mlflow.pyfunc import scoring_server

    policy, body = served(caller, "tiny-policy"), {"messages": [user("Order 1?")], "tools": TOOLS}
    posted = scoring_server.invocations(json.dumps(body), "application/json", policy, None)
    for answer in (policy.predict(body), json.loads(posted.response)):
        [choice] = openai.types.chat.ChatCompletion.model_validate(answer).choices
        assert choice.message.tool_calls[0].function.model_dump() == CALL["function"]
    short = policy.predict({"prompt": "Order 1?"}, params={"max_tokens": 3})
    assert (short["usage"]["completion_tokens"], short["choices"][0]["finish_reason"]) == (
        3,
        "length",
    )


def test_a_template_that_cannot_express_many_rows_stops_the_run(new_project):
    settings = {"policy.recipe": "sft", "reward_model.kind": "none"}
    project = configure(new_project(feedback(20) + tool_chats(20)), settings)
    with pytest.raises(InputError, match=r"template_drops_tool_calls.*max_unsupported"):
        project.run("policy")
    project.run("policy", overrides={"policy.max_unsupported": 1})
    assert "template_drops_tool_calls" in str(project.decisions("policy"))


def test_an_export_keeps_its_base_s_files_and_type_and_thinks_as_judged(project, tmp_path, caplog):
    base, tokenizer = tmp_path / "base", tokenizer_with("qwen3")
    tokenizer.save_pretrained(base)
    tiny_model(vocab_size=len(tokenizer)).bfloat16().save_pretrained(base)
    config = json.loads((base / "config.json").read_text()) | {"rope_theta": 5e5}
    del config["rope_parameters"]  # as transformers 4 wrote it
    (base / "config.json").write_text(json.dumps(config))
    (base / "merges.txt").write_text("#version: 0.2\n")
    project.run("policy", overrides={"policy.model": str(base), "policy.rank": 24})
    version = project.show("policy")["version"]
    project.export(f"policy@{version}", out := tmp_path / "out")

    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "merges.txt"):
        assert (out / name).read_bytes() == (base / name).read_bytes()
    assert {w.dtype for w in load_file(out / "model.safetensors").values()} == {torch.bfloat16}
    assert version in (out / "README.md").read_text()
    assert json.loads((out / "headwater.json").read_text())["version"] == version
    assert "--max-lora-rank 32" in caplog.text
    options = {"add_generation_prompt": True, "tokenize": False}
    prompt = AutoTokenizer.from_pretrained(out).apply_chat_template([user("Hi")], **options)
    assert prompt == tokenizer.apply_chat_template([user("Hi")], enable_thinking=False, **options)
    stops = AutoModelForCausalLM.from_pretrained(out).generation_config.eos_token_id
    assert tokenizer.convert_tokens_to_ids("<|im_end|>") in stops


def test_rounding_keeps_an_update_that_is_smaller_than_a_step():
    weights = torch.full((100_000,), -1.001)  # bfloat16 has -1 and -1.0078125
    rounded = round_stochastically(weights, torch.bfloat16)
    assert set(rounded.tolist()) == {-1.0, -1.0078125}
    assert rounded.double().mean() == pytest.approx(-1.001, abs=5e-5)
    assert torch.equal(round_stochastically(rounded.float(), torch.bfloat16), rounded)
