"""What works on a file or a prompt, with or without a project."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from headwater.errors import InputError
from headwater.orchestration.api.base import Base, StrPath
from headwater.settings.loading import (
    load_settings,
    parse_settings,
    settings_or_defaults,
)


class Trying(Base):
    def preview(
        self, file: StrPath, *, source: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield each record of a file, or the `problem` with its line. This needs no project.

        The file is read with a declared `source`'s settings, and with `settings` on top of them.
        """
        import tomlkit

        from headwater.orchestration.preview import preview_source

        given = {**(settings or {}), "path": str(file)}
        declared = load_settings(self.folder).sources if source else {}
        if source and source not in declared:
            raise InputError(
                f"The project has no source {source}. Declare it with `headwater add`."
            )
        own = declared[source].model_dump(exclude_unset=True) if source else {}
        text = tomlkit.dumps({"name": "preview", "sources": {"preview": own}})
        return preview_source(
            parse_settings(text, {"sources.preview": given}).sources["preview"], self.folder
        )

    def scan(
        self,
        file: StrPath,
        *,
        field: str,
        all_types: bool = False,
        overrides: Mapping[str, Any] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield the `spans` of personal data in each row's field. This needs no project."""
        from headwater.orchestration.inspection import scan_file

        settings = settings_or_defaults(self.folder, overrides)
        return scan_file(settings, self.folder, Path(file), field, all_types)

    def minimize(
        self,
        prompt: str,
        *,
        answer: str | None = None,
        choices: Sequence[str] = (),
        reply: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The least that a prompt must disclose. This needs no project.

        The model must still give `answer`, or find `reply` about as likely, or satisfy a judge.
        """
        from headwater.orchestration.inspection import minimize_prompt

        if not prompt.strip() or (answer and reply) or (choices and answer not in choices):
            raise InputError(
                "Give a prompt, and either an answer or a reply."
                " With choices, the answer is one of them."
            )
        utility = "answer" if answer else "likelihood" if reply else "judge"
        settings = settings_or_defaults(
            self.folder, {**(overrides or {}), "minimize.search.utility": utility}
        )
        return minimize_prompt(settings, self.folder, prompt, answer or reply or "", choices)
