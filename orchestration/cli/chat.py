"""`headwater chat` and `headwater serve`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import harmless
from headwater.errors import InputError
from headwater.orchestration.cli.options import command, wants_json
from headwater.orchestration.project import Project


@command
@click.option("--model", metavar="VERSION", help="Such as candidate, 3 or agent_policy.")
@click.option("--system", help="A system message.")
@click.option("--max-tokens", type=click.IntRange(1), default=256, help="Limit on reply length.")
@click.option("--temperature", type=click.FloatRange(0), default=0.0, help="0 is greedy decoding.")
def chat(cwd: Path, /, system: str | None, **options: Any) -> None:
    """Chat with the champion policy, one line at a time.

    Ctrl-D ends the chat. Nothing is stored, and a tainted model is refused.
    """
    reply_to = Project(cwd).chat(**options)
    messages = [{"role": "system", "content": system}] if system else []
    while True:
        if sys.stdin.isatty():
            click.secho("you> ", bold=True, nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return
        if not line.strip():
            continue
        conversation, reply = [*messages, {"role": "user", "content": line.strip()}], ""
        try:
            for text in reply_to(conversation):
                reply += text
                if not wants_json():  # a model may write the codes that steer a terminal
                    click.echo(harmless(text), nl=False)
        except InputError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(harmless(str(error)), err=True)
            continue
        click.echo(json.dumps({"reply": reply}) if wants_json() else "")
        messages = [*conversation, {"role": "assistant", "content": reply}]


@click.command()
@click.option("--model", metavar="VERSION", help="Such as candidate, 3 or agent_policy.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, help="The port on loopback.")
@click.pass_obj
def serve(cwd: Path, model: str | None, port: int) -> None:
    """Serve the champion policy to OpenAI's clients, on this machine.

    The API key is printed; set HEADWATER_CONSOLE_TOKEN to choose it. Nothing is stored, and a
    model stops answering once it is tainted.
    """
    Project(cwd).serve(model, port=port)
