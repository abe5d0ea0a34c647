"""The commands `ui` and `console`."""

from pathlib import Path

import click

from headwater.orchestration.project import Project
from headwater.steps.contract import open_context
from headwater.workspace.local import PORTS

_PORT = click.IntRange(1, 65535)


@click.command()
@click.option("--port", type=_PORT, default=PORTS["dagster"], help="Dagster's port.")
@click.option("--mlflow-port", type=_PORT, default=PORTS["mlflow"], help="MLflow's port.")
@click.option(
    "--console-port", type=_PORT, help="The console's port. Default: 8300, or a free one."
)
@click.pass_obj
def ui(cwd: Path, port: int, mlflow_port: int, console_port: int | None) -> None:
    """Start Dagster, MLflow and the console on this machine, and print links.

    Dagster's daemon starts too, and runs the schedule and the sensors. Every request needs the
    token in the links. Set HEADWATER_CONSOLE_TOKEN to choose that token.
    """
    Project(cwd).ui(port=port, mlflow_port=mlflow_port, console_port=console_port)


@click.command()
@click.option("--port", type=_PORT, default=PORTS["console"], help="The console's port.")
@click.option("--link", metavar="USER", help="Only print this user's own link.")
@click.pass_obj
def console(cwd: Path, port: int, link: str | None) -> None:
    """Start the web console for requests, releases, reviews and audits.

    Every request needs the token in the printed link, or a user's own. Set HEADWATER_CONSOLE_TOKEN
    to choose the first, from which the others are derived.
    """
    if link is None:
        Project(cwd).console(port=port)
    else:
        from headwater.orchestration.console.serving import link_for

        click.echo(link_for(open_context(Project(cwd).folder), link))
