"""Write and edit headwater.toml and .gitignore, keeping the user's comments and order."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from headwater.curation.intake.files import find_files, is_address
from headwater.errors import InputError
from headwater.settings.loading import FILE_NAME, parse_settings, read_settings_text, table_of
from headwater.settings.schema import Settings
from headwater.settings.table import Table
from headwater.storage.paths import require_usable_path
from headwater.storage.store import replacing
from headwater.workspace.continuity import start_lock

# Shown in place of a default, for settings that have none.
_EXAMPLES = {
    "as_of": "2026-01-31",
    "bad_weight": "1.0",
    "beta": "0.1",
    "corrections": '"corrections.jsonl"',
    "cron": '"0 3 * * 1"',
    "experts": "4",
    "judge": '"HuggingFaceTB/SmolLM2-360M-Instruct"',
    "l2": "3.0",
    "layers": "8",
    "learning_rate": "2e-4",
    "max_length": "1024",
    "max_pairs": "512",
    "period": '"week"',
    "ray": '"127.0.0.1:6379"',
    "reward_pattern": r"'Answer: (\d+)'",
    "rounds": "2",
    "trainer": '["python", "train.py"]',
    "updates": "2",
    "url": '"https://headwater.example.com"',
    "user_header": '"X-Forwarded-Email"',
    "workers": "4",
    "webhook": '"https://example.com/hook"',
}

_GITIGNORE_HEADING = "# Headwater: no erasure reaches git's history, so data and models stay out."
_GITIGNORE = [".headwater/", "exports/", "*.jsonl", "*.json", "*.csv", "*.parquet", "*.safetensors"]


def write_project(folder: Path, name: str | None) -> None:
    """Write a new project's commented settings, its .gitignore and its lock file."""
    require_usable_path(folder)
    if (folder / FILE_NAME).exists():
        raise InputError(f"{folder} already holds a project. Edit it, or choose another folder.")
    name = name or re.sub(r"[^A-Za-z0-9_]+", "-", folder.name).strip("-_")[:64] or "model"
    lines = [
        "# Headwater's settings. A line that is commented out shows the default, or an example.",
        "# Declare feedback with: headwater add FILE --name NAME",
        "",
        "# Models are registered as <name>-policy and <name>-reward.",
        f"name = {tomlkit.string(name).as_string()}",
    ]
    lines += _commented(Settings)
    for key, field in Settings.model_fields.items():
        if isinstance(field.default, Table):
            lines += ["", f"[{key}]", *_commented(type(field.default))]
    text = "\n".join(lines) + "\n"
    parse_settings(text)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FILE_NAME).write_text(text, encoding="utf-8")
    except OSError as error:
        problem = f"Cannot write to {folder}: {error.strerror}."
        raise InputError(f"{problem} Choose another folder.") from None
    write_gitignore(folder)
    start_lock(folder)


def write_gitignore(folder: Path) -> None:
    """Add the patterns that keep exports out of git to the folder's .gitignore, once."""
    path = folder / ".gitignore"
    try:
        existing = path.read_text("utf-8", errors="replace") if path.exists() else ""
        if _GITIGNORE_HEADING in existing:
            return
        # Corrections hold no text, and belong with the settings unless the user ignores them.
        exceptions = [] if "jsonl" in existing else ["!corrections.jsonl"]
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" if existing else "")
            file.writelines(f"{line}\n" for line in [_GITIGNORE_HEADING, *_GITIGNORE, *exceptions])
    except OSError as error:
        advice = f"Add {' '.join(_GITIGNORE)} to it yourself."
        raise InputError(f"Cannot write {path}: {error.strerror}. {advice}") from None


def add_source(folder: Path, name: str, paths: Sequence[str], options: Mapping[str, Any]) -> None:
    """Declare a source, or add files to one. Files inside the project get relative paths."""
    require_usable_path(folder)
    document = tomlkit.parse(_valid(read_settings_text(folder)))
    sources = document.setdefault("sources", tomlkit.table(is_super_table=True))
    table = sources.setdefault(name, tomlkit.table())
    known = table.get("path", [])
    spelled = [_relative_to(folder, path) for path in paths]
    merged = list(dict.fromkeys([*([known] if isinstance(known, str) else known), *spelled]))
    table["path"] = merged[0] if len(merged) == 1 else merged
    table.update(options)
    text = tomlkit.dumps(document)
    source = parse_settings(text).sources[name]
    for path in spelled:
        found = find_files(folder, source.model_copy(update={"path": [path]}), download=True)
        # Taking a query's version runs it, which shows at once whether it can be read.
        if not any(isinstance(file, Path) or file.version for file in found.values()):
            raise InputError(f"No feedback file matches {path}. Check the path.")
    with replacing(folder / FILE_NAME) as draft:
        draft.write_text(text, encoding="utf-8")


def edit_settings(folder: Path, tables: Sequence[str], values: Mapping[str, Any]) -> None:
    """Set values in a table, creating it if need be. Invalid settings are not saved."""
    table = document = tomlkit.parse(_valid(read_settings_text(folder)))
    for depth, name in enumerate(tables, start=1):
        inline = isinstance(table, InlineTable)
        new = tomlkit.inline_table() if inline else tomlkit.table(depth < len(tables))
        table = table.setdefault(name, new)
    table.update(values)
    text = _valid(tomlkit.dumps(document))
    with replacing(folder / FILE_NAME) as draft:
        draft.write_text(text, encoding="utf-8")


def _valid(text: str) -> str:
    parse_settings(text)
    return text


def _relative_to(folder: Path, path: str) -> str:
    if is_address(path):
        return path
    absolute = Path(os.path.normpath(Path(path).expanduser().absolute()))
    return str(absolute.relative_to(folder) if absolute.is_relative_to(folder) else absolute)


def _commented(table: type[Table]) -> list[str]:
    """Return a table's settings as comments, each with its description and default."""
    lines = []
    for key, field in table.model_fields.items():
        if not (field.is_required() or table_of(field) or isinstance(field.default, dict)):
            default = field.default
            value = _EXAMPLES[key] if default is None else tomlkit.item(default).as_string()
            lines += [f"# {field.description}", f"# {key} = {value}"]
    return lines
