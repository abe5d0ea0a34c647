"""Run the console by itself, and give its users their links."""

from contextlib import suppress

import uvicorn

from headwater.errors import InputError
from headwater.orchestration.console.access import token_of
from headwater.orchestration.console.app import console_app
from headwater.orchestration.guard import TOKEN_VARIABLE
from headwater.orchestration.listening import (
    address_of,
    chosen_token,
    listen,
    print_link,
    stopping_on_signals,
    token_for_this_start,
)
from headwater.progress import log
from headwater.steps.contract import Context


def serve_console(context: Context, port: int) -> None:
    workspace, token = context.workspace, token_for_this_start()
    workspace.require_writable()
    _ = workspace.key  # a project that has never run starts here
    with listen(port, "--port") as listener, stopping_on_signals(), suppress(KeyboardInterrupt):
        note_console(context, address_of(listener))
        app = console_app(workspace.folder, token, f"headwater-{port}")
        print_link("Open", address_of(listener), token)
        log.info("Ctrl-C stops the console. A job that it started goes on.")
        # At a lower level uvicorn logs each address, and the link's has the token in it.
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def note_console(context: Context, address: str) -> None:
    """Record where users reach the console, for the links that lead to it."""
    context.workspace.note_address("console", (context.settings.console.url or address).rstrip("/"))


def link_for(context: Context, user: str) -> str:
    if user not in context.settings.console.users:
        raise InputError("console.users has no such user. Add them, with their roles.")
    if not (token := chosen_token()):
        raise InputError(f"Set {TOKEN_VARIABLE} as the console has it. Users' links come from it.")
    address = context.settings.console.url or context.workspace.address_of("console")
    return f"{address.rstrip('/')}/?token={token_of(user, token)}"
