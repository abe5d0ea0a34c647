"""The real chat templates that TRL ships, each with a tokenizer, and a row of each kind."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from headwater.models.policy.rendering import Renderer
from headwater.models.serving.replies import ReplyFormat
from headwater.models.serving.template import ChatTemplate
from headwater.records.examples import Origin, Reply
from support import assistant, tiny_tokenizer, user

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
TEMPLATES = sorted(path.stem for path in FOLDER.glob("*.jinja") if "_training" not in path.stem)
# The tags that real tokenizers hold as one token: control tokens, and the markers of a section.
CONTROL = r"<\|[^<>]*\|?>|<[^<>]*\|>|<｜[^<> ]*｜>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</assistant>"  # noqa: RUF001
SECTIONS = r"</?think>|</?tool_call>"

PARAMETERS = {
    "type": "object",
    "properties": {
        "from": {"type": "string", "description": "The city to leave."},
        "code": {"type": "string", "description": "The booking's code."},
        "seats": {"type": "array", "description": "The seats."},
    },
    "required": ["from", "code"],
}
FUNCTION = {"name": "find_trip", "description": "Look a trip up.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = [
    {"from": "Tromsø (north), {now}", "code": "0042", "seats": [1, True, {"row": "b"}]},
    {"from": "Lima", "code": "17"},
]


def calling(count, content=""):
    functions = [
        {"name": "find_trip", "arguments": json.dumps(each, ensure_ascii=False)}
        for each in ARGUMENTS[:count]
    ]
    calls = [
        {"id": f"id{n:07}", "type": "function", "function": f} for n, f in enumerate(functions)
    ]
    return assistant(content) | {"tool_calls": json.dumps(calls)}


RESULT = {"role": "tool", "content": "It leaves at nine.", "tool_call_id": "id0000000"}
SYSTEM = {"role": "system", "content": "Be brief."}
ASKED, ANSWERED = user("When is my trip?"), assistant("At nine, from gate 4.")
ROWS = {  # the prompt, the reply, and whether there are tools
    "one reply": ([ASKED], [ANSWERED], False),
    "system message": ([SYSTEM, ASKED], [ANSWERED], False),
    "earlier turns": ([user("Hello."), assistant("Welcome."), ASKED], [ANSWERED], False),
    "two replies": ([user("Hello.")], [assistant("Welcome."), ASKED, ANSWERED], False),
    "reasoning": ([ASKED], [ANSWERED | {"reasoning_content": "They want the hour."}], False),
    "tool call": ([ASKED], [calling(1)], True),
    "parallel calls": ([ASKED], [calling(2)], True),
    "text and a call": ([ASKED], [calling(1, "Let me look.")], True),
    "call, result and reply": ([ASKED], [calling(1), RESULT, ANSWERED], True),
}


def row_of(kind):
    prompt, reply, has_tools = ROWS[kind]
    tools = json.dumps(TOOLS, sort_keys=True) if has_tools else None  # as it is stored
    return Reply(Origin(id=kind, tools=tools), prompt, reply)


def tokenizer_with(name):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = source = (FOLDER / f"{name}.jinja").read_text()
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
    control = {*re.findall(CONTROL, source), *["<|end|>"] * ("<|end|>" in source)}
    tokenizer.add_tokens(sorted(tag for tag in control if "'" not in tag), special_tokens=True)
    tokenizer.add_tokens(sorted(set(re.findall(SECTIONS, source))))
    return tokenizer


@cache
def format_of(name):
    return ReplyFormat(ChatTemplate(tokenizer_with(name)))


def renderer_of(name, thinking=False):
    return Renderer(format_of(name), 10**5, thinking)
