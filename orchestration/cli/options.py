"""Options and helpers that the commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from headwater.audit.reports.terminal import say
from headwater.curation.intake.files import is_address
from headwater.settings.loading import parse_overrides

Result = TypeVar("Result")
Function = Callable[..., None]

HELD = 3  # the exit status of a run that finished, when the gate held a release


def _remember_json(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta["json"] = value or context.meta.get("json", False)


def overrides_option(metavar: str, description: str) -> Callable[[Function], Function]:
    """Make a repeatable --set option, which the command receives as the mapping `overrides`."""
    return click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar=metavar,
        callback=lambda _context, _option, assignments: parse_overrides(assignments),
        help=description,
    )


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print only JSON."
)
set_option = overrides_option("TABLE.KEY=VALUE", "Override a setting for this command.")


def command(function: Function) -> click.Command:
    """Declare a command that accepts --json. Its first argument is the folder that -C names."""
    name = function.__name__.rstrip("_")  # `import` is a keyword
    return json_option(click.command(name)(click.pass_obj(function)))


def wants_json() -> bool:
    return bool(click.get_current_context().meta["json"])


def report(result: Result, show: Callable[[Result], object] | str) -> None:
    """Print the result as JSON under --json. Otherwise call `show`, or print it if it is text."""
    if wants_json():
        click.echo(json.dumps(result, indent=2))
    elif isinstance(show, str):
        say(show)
    else:
        show(result)


def input_path(cwd: Path, file: str) -> str:
    """Resolve a path against the -C folder, as git does, unless it exists only in the shell's."""
    if is_address(file):
        return file
    in_project = cwd / Path(file).expanduser()
    use_shell = Path(file).exists() and not in_project.exists()
    return str((Path(file) if use_shell else in_project).absolute())
