"""`headwater chat`."""

import json
import sys
from pathlib import Path

import click

from headwater.audit.reports.terminal import harmless
from headwater.errors import InputError
from headwater.orchestration.cli.options import json_option, wants_json
from headwater.orchestration.project import Project


@click.command()
@click.option(
    "--model",
    metavar="VERSION",
    help="Another version than the champion, such as candidate, 3 or agent_policy.",
)
@click.option("--system", help="A system message.")
@click.option("--max-tokens", type=click.IntRange(1), default=256, help="The longest reply.")
@click.option(
    "--temperature", type=click.FloatRange(0), default=0.0, help="0 takes the likeliest token."
)
@json_option
@click.pass_obj
def chat(
    here: Path, model: str | None, system: str | None, max_tokens: int, temperature: float
) -> None:
    """Talk to the champion policy, a line at a time. Ctrl-D ends it, and nothing is stored."""
    reply_to = Project(here).chat(model, max_tokens=max_tokens, temperature=temperature)
    messages = [{"role": "system", "content": system}] if system else []
    while True:
        if sys.stdin.isatty():
            click.secho("you> ", bold=True, nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return
        if not line.strip():
            continue
        asked, reply = [*messages, {"role": "user", "content": line.strip()}], ""
        try:
            for piece in reply_to(asked):
                reply += piece
                if not wants_json():  # a model may write the codes that steer a terminal
                    click.echo(harmless(piece), nl=False)
        except InputError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(harmless(str(error)), err=True)
            continue
        click.echo(json.dumps({"reply": reply}) if wants_json() else "")
        messages = [*asked, {"role": "assistant", "content": reply}]
