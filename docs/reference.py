"""Write the reference pages from the code. `make reference` runs this, and a test checks it."""

import json
from collections.abc import Iterator
from pathlib import Path

import click

from headwater.orchestration.cli.main import cli
from headwater.settings.loading import table_of, tables

NOTICE = "<!-- Written by `make reference`. Edit the code, not this page. -->"


def settings_page() -> Iterator[str]:
    yield "# Settings\n"
    yield "They live in `headwater.toml`. `run --set table.key=value` overrides one for a run."
    for prefix, table in tables():
        yield f"\n## `[{prefix.rstrip('.')}]`\n" if prefix else "\n## Top level\n"
        yield f"{table.__doc__}\n\n| Setting | Default | Meaning |\n|---|---|---|"
        for name, field in table.model_fields.items():
            if field.is_required():
                yield f"| `{name}` | required | {field.description} |"
            elif field.description and not table_of(field):
                default = (
                    "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"
                )
                yield f"| `{name}` | {default} | {field.description} |"


def commands_page(
    command: click.Command = cli, parent: click.Context | None = None
) -> Iterator[str]:
    name = command.name if parent else "headwater"
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    yield f"\n## `{context.command_path}`\n" if parent else "# Commands\n"
    yield f"```text\n{command.get_help(context)}\n```"
    for child in getattr(command, "commands", {}).values():
        yield from commands_page(child, context)


def pages() -> dict[str, str]:
    lines = {"settings.md": settings_page(), "commands.md": commands_page()}
    return {name: "\n".join([NOTICE, "", *page, ""]) for name, page in lines.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text)
