"""A project, and everything that can be done with one. The command line is a thin layer on this."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.graph import SWITCHES, graph_for
from headwater.audit.requests import (
    cancel_request,
    describe_requests,
    draft_request,
    one_target,
    record,
)
from headwater.errors import InputError
from headwater.ledger.entries import Build, Review
from headwater.orchestration.views import describe_build, describe_project
from headwater.progress import log
from headwater.settings.loading import (
    format_overrides,
    load_settings,
    parse_settings,
    read_settings_text,
    settings_or_defaults,
)
from headwater.steps.contract import Context, Graph, with_ancestors
from headwater.steps.freshness import require_sound
from headwater.tracking import follow_move
from headwater.workspace import Workspace

if TYPE_CHECKING:
    from dagster import Definitions

StrPath = str | PathLike[str]


class Project:
    """A folder with a headwater.toml. Methods return what the command of the same name prints
    under `--json`, and raise `HeadwaterError` where it would exit with 1 or 2.
    """

    def __init__(self, folder: StrPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()

    @classmethod
    def init(cls, folder: StrPath = ".", *, name: str | None = None) -> Project:
        """Start a project with commented settings."""
        from headwater.orchestration.scaffold import write_settings

        project = cls(folder)
        write_settings(project.folder, name)
        return project

    @classmethod
    def demo(cls, folder: StrPath = "headwater-demo") -> Project:
        """Write a project of generated support-desk feedback, ready to run."""
        from headwater.orchestration.demo.project import write_demo

        project = cls(folder)
        write_demo(project.folder)
        return project

    def add(self, *files: StrPath, name: str, **settings: Any) -> None:
        """Declare a source, or add files to one. `settings` are those of `[sources.NAME]`."""
        from headwater.orchestration.scaffold import add_source

        add_source(self.folder, name, [str(file) for file in files], settings)

    def preview(
        self, file: StrPath, *, source: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield each record of a file, or the `problem` with its line. This needs no project.

        The file is read with a declared `source`'s settings, and with `settings` on top of them.
        """
        from headwater.orchestration.preview import preview_source

        name = source or "preview"
        overrides = {f"sources.{name}": {**(settings or {}), "path": str(file)}}
        if source and source not in load_settings(self.folder).sources:
            raise InputError(
                f"The project has no source {source}. Declare it with `headwater add`."
            )
        text = read_settings_text(self.folder) if source else 'name = "preview"'
        return preview_source(parse_settings(text, overrides).sources[name], self.folder)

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

    def chat(
        self, model: str | None = None, *, max_tokens: int = 256, temperature: float = 0.0
    ) -> Callable[[Sequence[Mapping[str, str]]], Iterator[str]]:
        """A function from messages to the pieces of a registered policy's reply.

        `model` is an alias or a version: by default `champion`, or else `candidate`.
        """
        from headwater.orchestration.policies import open_chat

        return open_chat(self._context(), model, max_tokens, temperature)

    def run(self, *assets: str, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Materialize assets and whatever they need; by default, `release` and any studies.

        `overrides` maps `table.key` to a value. In the result, `held` says that the gate held a
        release, and `recomputed` names the assets that were not skipped.
        """
        context = self._context(overrides)
        graph, ledger = graph_for(context.settings), context.workspace.ledger
        names = [_known(graph, asset) for asset in assets] or list(graph)
        steps = with_ancestors(graph, names)
        with context.workspace.locked():
            for step in steps:  # so that a missing file or model stops the run before it starts
                step.prepare(context)
            from headwater.orchestration.execution import materialize

            before = {step.name: ledger.latest(Build, step.name) for step in steps}
            materialize(context, names, format_overrides(overrides or {}))
            built = {
                step.name: describe_build(context, context.current(step.name)) for step in steps
            }
            gates = built["release"]["checks"] if "release" in built else []
            return {
                "held": not all(gate["passed"] for gate in gates),
                "recomputed": [
                    name for name in built if ledger.latest(Build, name) != before[name]
                ],
                "assets": built,
            }

    def status(self) -> dict[str, Any]:
        """What is fresh, stale, blocked or missing, the aliases, and the open requests."""
        return describe_project(self._context())

    def show(self, asset: str, *, latest: bool = False) -> dict[str, Any]:
        """An asset's current version, or with `latest` its newest, even if that failed a check."""
        context = self._context()
        return describe_build(context, _build(context, asset, latest))

    def decisions(self, asset: str, *, latest: bool = False) -> list[dict[str, Any]]:
        """Each row that an asset dropped, merged or changed, with the reason, its file and line."""
        from headwater.audit.decisions import locate_decisions

        context = self._context()
        return locate_decisions(context, _build(context, asset, latest)).to_dicts()

    def export(self, asset: str, file: StrPath, *, format: str | None = None) -> int:
        """Write a data asset's rows to a file, and return how many were written.

        `policy` is written to a folder instead, as a transformers model with its adapter merged in.
        """
        from headwater.audit.export import export_rows, record_export

        context = self._context()
        build = _build(context, asset, latest=False)
        if asset == "policy":
            from headwater.orchestration.policies import export_merged

            export_merged(context, build, Path(file))
            return 0
        if build.shelf != "rows":
            raise InputError(f"{asset} holds no rows. `headwater show {asset}` gives its path.")
        require_sound(
            graph_for(context.settings), context, (asset,), f"export {asset}", checks=False
        )
        rows = context.rows(build)
        written = export_rows(rows, Path(file), format)
        record_export(context, build, Path(file))
        if written < rows.height:
            log.warning(f"Left out {rows.height - written:,} rows that this format cannot hold.")
        return written

    def approve(
        self, feature: int, *, name: str, prefer: str | None = None, weight: float | None = None
    ) -> dict[str, Any]:
        """Write a preference feature into the settings, as a rule or as a reward model's knob.

        A rule has the reply `"with"` the feature win, or the one `"without"`.
        """
        from headwater.orchestration.reviewing import approve_feature

        return approve_feature(self._context(), feature, name, prefer, weight)

    def review(self, *, limit: int = 20, export: StrPath | None = None) -> list[dict[str, Any]]:
        """The most doubtful pairs that nobody has reviewed. `export` is a .csv or a .json file."""
        from headwater.orchestration.reviewing import review_queue

        return review_queue(self._context(), limit, Path(export) if export else None)

    def answer(
        self, answers: Mapping[str, str] | StrPath, *, by: str | None = None
    ) -> dict[str, int]:
        """Record a review's answers: a file, or `"a"`, `"b"` or `"neither"` by id."""
        from headwater.curation.review import ANSWERS, Answer, read_answers
        from headwater.orchestration.reviewing import record_answers

        if not isinstance(answers, Mapping):
            return record_answers(self._context(), read_answers(Path(answers)), by)
        if not set(answers.values()) <= set(ANSWERS):
            raise InputError(f"An answer is one of {', '.join(ANSWERS)}.")
        return record_answers(self._context(), (Answer(*item) for item in answers.items()), by)

    def requests(self) -> list[dict[str, Any]]:
        """Every erasure or restriction request, with its deadline and how many rows it covers."""
        context = self._context()
        return describe_requests(context, context.workspace.ledger.requests())

    def open_request(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        restrict: bool = False,
        received: date | None = None,
    ) -> dict[str, Any]:
        """Stop using some data from now on. Nothing is deleted until `erase` completes it."""
        target = one_target({"subject": subject, "row": row, "mention": mention, "source": source})
        context = self._context()
        draft = draft_request(context, *target, "restrict" if restrict else "erase", received)
        return describe_requests(context, record(context, [draft]))[0]

    def cancel_request(self, request_id: str) -> dict[str, Any]:
        """Withdraw an open request. Its rows return with the next run."""
        context = self._context()
        return describe_requests(context, [cancel_request(context, request_id)])[0]

    def trace(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        model: str | None = None,
        export: StrPath | None = None,
    ) -> dict[str, Any]:
        """What some rows reached, or what a model learned from.

        `export` writes those rows to a file, as they were read, for an access request.
        """
        from headwater.audit.export import export_rows
        from headwater.audit.trace import rows_for_access, trace_model, trace_rows

        given = {"subject": subject, "row": row, "mention": mention, "source": source}
        named = [value for value in (*given.values(), model) if value is not None]
        if len(named) != 1 or (model is not None and export):
            raise InputError(
                "Name exactly one of a subject, a row, a mention, a source and a model."
                " Only rows can be exported."
            )
        context = self._context()
        if model is not None:
            return trace_model(context, str(model))
        request = draft_request(context, *one_target(given), "restrict")
        if export:
            written = export_rows(rows_for_access(context, request), Path(export))
            log.info(
                f"Wrote {written:,} rows to {export}. They are not minimized: read them first."
            )
        return trace_rows(context, [request])

    def erase(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        file: StrPath | None = None,
        request: str | None = None,
        expired: bool = False,
        received: date | None = None,
        method: str = "retrain",
        dry_run: bool = False,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Erase, rebuild, purge and issue a receipt, without asking. It cannot be undone.

        With nothing named, it completes every erasure request that is open or was interrupted.
        """
        from headwater.orchestration.erasure.command import choose_requests, erase, plan

        if method != "retrain":
            raise InputError('The only method of erasure is "retrain".')
        given = {"subject": subject, "row": row, "mention": mention, "source": source}
        context = self._context(overrides)
        requests = choose_requests(
            context, given | {"file": file, "request": request, "expired": expired}, received
        )
        if dry_run:
            return plan(context, requests)
        return erase(context, requests, format_overrides(overrides or {}))

    def verify(
        self, *, receipt: StrPath | None = None, public_key: str | None = None
    ) -> dict[str, Any]:
        """Recheck the ledger, the stored objects and past erasures. `ok` says how that went.

        With a `receipt`, only its signature is checked, and that needs no project.
        """
        from headwater.audit.erasure.verification import verify_project, verify_receipt

        if receipt is not None:
            return verify_receipt(Path(receipt), public_key)
        if public_key is not None:
            raise InputError("A public key is for checking one receipt. Name the receipt too.")
        context = self._context()
        with context.workspace.locked():
            return verify_project(context)

    def ui(self, *, port: int = 3000, mlflow_port: int = 5000) -> None:
        """Serve the Dagster and MLflow interfaces on loopback, until interrupted."""
        from headwater.orchestration.servers import serve

        serve(self._context(), port, mlflow_port)

    def definitions(self) -> Definitions:
        """The graph, to mount in a Dagster deployment of your own."""
        from headwater.orchestration.definitions import build_definitions

        return build_definitions(self.folder)

    def _context(self, overrides: Mapping[str, Any] | None = None) -> Context:
        settings, workspace = load_settings(self.folder, overrides), Workspace(self.folder)
        if workspace.ledger.path.exists():
            _ = workspace.key
            follow_move(workspace)
        return Context(workspace, settings)


def _known(graph: Graph, asset: str) -> str:
    if asset not in graph:
        if asset in SWITCHES:
            raise InputError(f"{asset} is switched off. {SWITCHES[asset]}")
        hint = "".join(
            f" Did you mean {name}?" for name in difflib.get_close_matches(asset, graph, 1)
        )
        raise InputError(f"There is no asset {asset}.{hint} The assets are {', '.join(graph)}.")
    return asset


def _build(context: Context, asset: str, latest: bool) -> Build:
    # One that ran under an override can be looked at, though the settings leave it off.
    review = context.workspace.ledger.latest(Review, asset)
    if review is None:
        _known(graph_for(context.settings), asset)
    return (
        context.workspace.ledger.build(review.build)
        if latest and review
        else context.current(asset)
    )
