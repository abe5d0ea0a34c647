"""What the commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

Result = TypeVar("Result")

HELD = 3  # the exit status of a run that finished, when the gate held a release


def _remember_json(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta["json"] = value or context.meta.get("json", False)


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print JSON alone."
)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="TABLE.KEY=VALUE", help="Override a setting."
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta["json"])


def report(result: Result, show: Callable[[Result], object]) -> None:
    if wants_json():
        click.echo(json.dumps(result, indent=2))
    else:
        show(result)


def located(here: Path, file: str) -> str:
    """With -C a path is the project's, as in git; failing that, it is where the shell found it."""
    if "://" in file:
        return file
    in_project = here / Path(file).expanduser()
    return str(
        (Path(file) if Path(file).exists() and not in_project.exists() else in_project).absolute()
    )
