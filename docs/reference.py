"""Write the reference pages from the code. `make reference` runs this, and a test checks it."""

import inspect
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from headwater.orchestration import Project
from headwater.orchestration.cli.main import cli
from headwater.settings.loading import table_of, tables
from headwater.settings.methods import load_method
from headwater.settings.table import Table

DOCS = Path(__file__).parent
NOTICE = "<!-- `make reference` writes what follows. Edit the code, not the text. -->"


def settings_page() -> Iterator[str]:
    yield "# Settings\n"
    yield "They live in `headwater.toml`. `run --set table.key=value` overrides one for a run."
    yield "An [optional method](methods.md) lists its own on its page."
    yield from describe(tables())


def describe(found: Iterable[tuple[str, type[Table]]]) -> Iterator[str]:
    for prefix, table in found:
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


def python_section() -> Iterator[str]:
    yield "\n## Python\n\nThe methods of [`Project`](python.md).\n\n| Method | Does |\n|---|---|"
    for name, method in inspect.getmembers(Project, inspect.isroutine):
        if not name.startswith("_"):
            signature = inspect.signature(method)
            named = (p for p in signature.parameters.values() if p.name != "self")
            bare = inspect.Signature([p.replace(annotation=p.empty) for p in named])
            summary = (inspect.getdoc(method) or "").partition("\n")[0]
            yield f"| `{name}{bare}` | {summary} |"


def pages() -> dict[Path, str]:
    """Return each page's text. A method's README keeps what stands above the notice."""
    lines = {"settings.md": settings_page(), "commands.md": [*commands_page(), *python_section()]}
    texts = {DOCS / name: "\n".join([NOTICE, "", *page, ""]) for name, page in lines.items()}
    for readme in DOCS.parent.glob("methods/*/README.md"):
        name, written = readme.parent.name, readme.read_text().partition(NOTICE)[0].rstrip()
        settings = describe(tables(table=load_method(name).settings_class, prefix=f"{name}."))
        texts[readme] = "\n".join([written, "", NOTICE, *settings, ""])
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
