"""Ask about a new source's ambiguous fields, and write the answers into its settings."""

from collections import deque
from pathlib import Path

import click

from headwater.audit.reports.terminal import say
from headwater.curation.intake.questions import AmbiguousFileError, as_toml
from headwater.orchestration.preview import read_source
from headwater.orchestration.scaffold import edit_settings
from headwater.settings.loading import load_settings

_ROWS = 20_000  # of each file. The run reads the rest


def settle_questions(folder: Path, name: str) -> None:
    asked = set[str]()
    while question := _first_question(folder, name):
        if question.fault in asked:  # the answer needs editing, so show it as the run would
            raise question
        asked.add(question.fault)
        say(question.fault)
        for number, option in enumerate(question.options, start=1):
            say(f"  {number}. {' and '.join(map(str.strip, as_toml(option).splitlines()))}")
        say("  0. Decide later, in headwater.toml")
        choices = click.IntRange(0, len(question.options))
        if not (choice := click.prompt("Which is right?", type=choices, prompt_suffix=" ")):
            return
        for setting, value in question.options[choice - 1].items():
            *tables, key = setting.split(".")
            edit_settings(folder, ["sources", name, *tables], {key: value})


def _first_question(folder: Path, name: str) -> AmbiguousFileError | None:
    try:
        deque(read_source(load_settings(folder).sources[name], folder, _ROWS), maxlen=0)
    except AmbiguousFileError as question:
        return question
    return None
