"""A project, and everything that can be done with one. The command line is a thin layer on this.

Heavy libraries are imported inside the methods that need them, so that commands start quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from headwater.assets.graph import graph_for, require_known
from headwater.audit.registry import promote, refresh_tags, roll_back
from headwater.audit.requests import (
    cancel_request,
    describe_requests,
    draft_request,
    one_target,
    record,
    with_reference,
)
from headwater.errors import HeadwaterError, InputError, explained
from headwater.ledger.chain import BrokenLedgerError
from headwater.ledger.entries import Action, Build, CheckRun, ErasureMethod
from headwater.notices import announce
from headwater.orchestration.views import describe_build, describe_project
from headwater.progress import log
from headwater.settings.loading import (
    format_overrides,
    load_settings,
    parse_settings,
    settings_or_defaults,
)
from headwater.settings.operations import is_web_address
from headwater.steps.contract import Context, Graph, Step, with_ancestors
from headwater.steps.freshness import require_sound
from headwater.storage.paths import require_usable_path
from headwater.workspace.continuity import MissingLedgerError, require_up_to_date, start_lock
from headwater.workspace.opening import open_workspace

if TYPE_CHECKING:
    from dagster import Definitions

StrPath = str | PathLike[str]
Item = Mapping[str, Any]


class Project:
    """A folder with a headwater.toml.

    A method returns what the command of the same name prints under `--json`, and raises
    `HeadwaterError` where that would exit with 1 or 2.
    """

    def __init__(self, folder: StrPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()

    @classmethod
    def init(cls, folder: StrPath = ".", *, name: str | None = None) -> Project:
        """Start a project with commented settings and a .gitignore that keeps data out of git."""
        from headwater.orchestration.scaffold import write_gitignore, write_settings

        project = cls(folder)
        require_usable_path(project.folder)
        write_settings(project.folder, name)
        write_gitignore(project.folder)
        start_lock(project.folder)
        return project

    @classmethod
    def demo(cls, folder: StrPath = "headwater-demo") -> Project:
        """Write a project of generated support-desk feedback, ready to run."""
        from headwater.orchestration.demo.project import write_demo
        from headwater.orchestration.scaffold import write_gitignore

        project = cls(folder)
        require_usable_path(project.folder)
        write_demo(project.folder)
        write_gitignore(project.folder)
        return project

    def add(self, *files: StrPath, name: str, **settings: Any) -> None:
        """Declare a source, or add files to one. `settings` are those of `[sources.NAME]`."""
        from headwater.orchestration.scaffold import add_source

        require_usable_path(self.folder)
        add_source(self.folder, name, [str(file) for file in files], settings)

    def ui(self, *, port: int = 3000, mlflow_port: int = 5000) -> None:
        """Run Dagster, its daemon and MLflow on loopback, until interrupted.

        It prints a link with the token that both ask for. `HEADWATER_CONSOLE_TOKEN` sets the token.
        """
        from headwater.orchestration.servers import serve

        serve(self._context(), port, mlflow_port)

    def definitions(self) -> Definitions:
        """The graph, to mount in a Dagster deployment of your own."""
        from headwater.orchestration.definitions import build_definitions

        return build_definitions(self.folder)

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

    def run(self, *assets: str, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Materialize assets and whatever they need; by default, `release` and any studies.

        `overrides` maps `table.key` to a value. In the result, `held` says that the gate held a
        release, and `recomputed` names the assets that were not skipped.
        """
        context = self._context(overrides)
        graph, ledger = graph_for(context.settings), context.workspace.ledger
        names = [require_known(graph, asset) for asset in assets] or _by_default(context, graph)
        steps = with_ancestors(graph, names)
        with context.workspace.locked():
            _prepare(context, steps)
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
        return describe_build(context, _chosen(context, asset, latest))

    def decisions(self, asset: str, *, latest: bool = False) -> list[dict[str, Any]]:
        """Each row that an asset dropped, merged or changed, with the reason, its file and line."""
        from headwater.audit.decisions import locate_decisions

        context = self._context()
        return locate_decisions(context, _chosen(context, asset, latest)).to_dicts()

    def export(
        self, asset: str, file: StrPath, *, format: str | None = None, force: bool = False
    ) -> int:
        """Write a data asset's rows to a file, and return how many were written.

        A policy is written to a folder instead, as a transformers model with its adapter merged in.
        `policy` is the champion; another version is named like `policy@candidate` or `policy/3`.
        `force` overwrites what is there, unless the project reads it.
        """
        from headwater.audit.export import (
            export_rows,
            record_export,
            require_no_erasure,
            require_writable,
        )
        from headwater.orchestration.policies import export_policy, names_a_model

        context, path = self._context(), Path(file)
        context.workspace.require_writable()  # or the export would go unrecorded
        if names_a_model(context, asset):
            export_policy(context, asset, path, force)
            return 0
        require_no_erasure(context)
        build = _chosen(context, asset, latest=False)
        if build.namespace != "rows":
            raise InputError(f"{asset} holds no rows. `headwater show {asset}` gives its path.")
        require_sound(
            graph_for(context.settings), context, (asset,), f"export {asset}", checks=False
        )
        require_writable(context, path, force)
        rows = context.rows(build)
        written = export_rows(rows, path, format)
        record_export(context, build, path, written=written)
        if written.count < rows.height:
            log.warning(
                f"Left out {rows.height - written.count:,} rows that this format cannot hold."
            )
        return written.count

    def approve(
        self, feature: int, *, name: str, prefer: str | None = None, weight: float | None = None
    ) -> dict[str, Any]:
        """Write a preference feature into the settings, as a rule or as a reward model's knob.

        A rule has the reply `"with"` the feature win, or the one `"without"`.
        """
        from headwater.orchestration.reviewing import approve_feature

        return approve_feature(self._context(), feature, name, prefer, weight)

    def review(
        self, *, limit: int = 20, export: StrPath | None = None, force: bool = False
    ) -> list[dict[str, Any]]:
        """The most doubtful pairs that nobody has reviewed.

        `export` is a .csv or a .json file to write them to, which only `force` overwrites.
        """
        from headwater.orchestration.reviewing import review_queue

        return review_queue(self._context(), limit, Path(export) if export else None, force)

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

    def chat(
        self, model: str | None = None, *, max_tokens: int = 256, temperature: float = 0.0
    ) -> Callable[[Sequence[Mapping[str, str]]], Iterator[str]]:
        """A function from messages to the pieces of a registered policy's reply.

        It is the champion, unless `model` names another version, such as `candidate` or `3`.
        A tainted model is refused.
        """
        from headwater.orchestration.policies import open_chat

        return open_chat(self._context(), str(model or "policy"), max_tokens, temperature)

    def promote(self, model: str = "policy", *, reason: str) -> dict[str, Any]:
        """Make a registered version the champion, whatever the gate said. The reason is recorded.

        `model` is an asset, for its candidate, or a version as for `trace`.
        """
        context = self._context()
        with context.workspace.locked():
            return promote(context, str(model), reason)

    def rollback(self, model: str = "policy", *, reason: str | None = None) -> dict[str, Any]:
        """Restore the previous champion. The gate never promotes the one that it replaces."""
        context = self._context()
        with context.workspace.locked():
            return roll_back(context, model, reason)

    def gc(self, *, keep: int | None = None, dry_run: bool = False) -> dict[str, Any]:
        """Free what is neither current nor behind a registered model.

        With `keep`, registry versions without an alias go too, but for that many of the newest.
        """
        from headwater.audit.collection import collect_garbage

        context = self._context()
        with context.workspace.freeing_space():
            return collect_garbage(context, keep, dry_run)

    def requests(self) -> list[dict[str, Any]]:
        """Every erasure, restriction and hold, with its deadline and how many rows it covers."""
        context = self._context_to_repair()
        return describe_requests(context, context.workspace.ledger.requests())

    def open_request(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        restrict: bool = False,
        legal_hold: bool = False,
        reference: str | None = None,
        received: date | None = None,
    ) -> dict[str, Any]:
        """Stop using some data from now on. Nothing is deleted until `erase` completes it.

        With `restrict`, the data is not used and not deleted. With `legal_hold`, it stays in use
        and is not deleted. `reference` is your own, such as a case number.
        """
        if restrict and legal_hold:
            raise InputError(
                "A request is a restriction or a legal hold. Open one of each for both."
            )
        target = one_target({"subject": subject, "row": row, "mention": mention, "source": source})
        context = self._context_to_repair()
        action: Action = "hold" if legal_hold else "restrict" if restrict else "erase"
        draft = with_reference(draft_request(context, *target, action, received), reference)
        recorded = record(context, [draft])
        refresh_tags(context)
        return describe_requests(context, recorded)[0]

    def cancel_request(self, request_id: str) -> dict[str, Any]:
        """Withdraw an open request, or lift a restriction or a hold."""
        context = self._context_to_repair()
        cancelled = cancel_request(context, request_id)
        refresh_tags(context)
        return describe_requests(context, [cancelled])[0]

    def trace(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        model: str | None = None,
        export: StrPath | None = None,
        force: bool = False,
    ) -> dict[str, Any]:
        """What some rows reached, or what a model learned from.

        `export` writes all that is stored of those rows to a file, for an access request. Only
        `force` overwrites one.
        """
        from headwater.audit.access import write_access_file
        from headwater.audit.export import require_writable
        from headwater.audit.subjects import UnclearSubjectError
        from headwater.audit.trace import trace_model, trace_rows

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
        try:
            request = draft_request(context, *one_target(given), "restrict")
        except UnclearSubjectError as near_match:
            if export:
                raise
            log.warning(str(near_match))
            return trace_rows(context, [])
        if export:
            context.workspace.require_writable()  # the disclosure is recorded
            require_writable(context, Path(export), force)
            written = write_access_file(context, request, Path(export))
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
        method: str | None = None,
        dry_run: bool = False,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Erase, rebuild, purge and issue a receipt, without asking. It cannot be undone.

        With nothing named, it completes every erasure request that is open or was interrupted.
        `method` is "retrain", unless it is "unlearn" or an interrupted erasure's was.
        """
        from headwater.orchestration.erasure.command import choose_requests, erase, plan

        if method not in (None, *get_args(ErasureMethod)):
            raise InputError('The method of an erasure is "retrain" or "unlearn".')
        how = cast("ErasureMethod | None", method)
        given = {"subject": subject, "row": row, "mention": mention, "source": source}
        context = self._context_to_repair(overrides)
        requests = choose_requests(
            context, given | {"file": file, "request": request, "expired": expired}, received
        )
        if dry_run:
            return plan(context, requests, how)
        return erase(context, requests, how, format_overrides(overrides or {}))

    def verify(
        self,
        *,
        receipt: StrPath | None = None,
        pack: StrPath | None = None,
        public_key: str | None = None,
    ) -> dict[str, Any]:
        """Recheck the ledger, the stored objects and past erasures. `ok` says how that went.

        With a `receipt` or an audit `pack`, only that is checked, and it needs no project.
        """
        from headwater.audit.erasure.verification import verify_project, verify_receipt
        from headwater.audit.pack.manifest import verify_pack

        if receipt is not None and pack is not None:
            raise InputError("Name either a receipt or a pack.")
        if receipt is not None:
            return verify_receipt(Path(receipt), public_key)
        if pack is not None:
            return verify_pack(Path(pack), public_key)
        if public_key is not None:
            raise InputError("A public key is for checking a receipt or a pack. Name that too.")
        try:
            context = self._context_to_repair()
        except (MissingLedgerError, BrokenLedgerError) as error:
            return {"ok": False, "problems": [str(error)], "public_key": None}
        with context.workspace.locked():
            return verify_project(context)

    def diff(self, first: str, second: str | None = None) -> dict[str, Any]:
        """Compare two versions of data or two models, or else one with the version before it."""
        from headwater.audit.differences import compare_versions

        return compare_versions(self._context(), str(first), second and str(second))

    def sql(self, query: str | None = None) -> list[dict[str, Any]]:
        """Query the lineage marts. Without a query, each is listed with its columns."""
        from headwater.assets.sql.marts import marts, opened_marts
        from headwater.assets.sql.marts import query as ask

        with opened_marts(self._context()) as db:
            if query is not None:
                return ask(db, query)
            return [
                {"table": name, "holds": meaning, "columns": db.table(name).columns}
                for name, meaning in marts().items()
            ]

    def audit(self, folder: StrPath, *, send: str | None = None) -> dict[str, Any]:
        """Write the audit pack. `send` is an OpenLineage server, to post the events to as well."""
        from headwater.assets.sql.marts import opened_marts, query
        from headwater.audit.pack.open_lineage import lineage_events, send_events
        from headwater.audit.pack.writing import TABLES, require_free, write_pack
        from headwater.steps.freshness import asset_statuses

        if send is not None and not is_web_address(send):
            raise InputError("The address to send to starts with http:// or https://. Correct it.")
        context, target = self._context(), Path(folder).expanduser().resolve()
        require_free(target)
        with context.workspace.locked():
            with opened_marts(context) as db:
                marts = {name: query(db, f"from {name}") for name in TABLES}
            result = write_pack(
                context, target, marts, asset_statuses(graph_for(context.settings), context)
            )
        if send:
            send_events(lineage_events(context), send)
        return result

    def choose(
        self,
        ask: Callable[[Item, Item], str],
        *,
        questions: int = 25,
        top: int = 5,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Learn a person's utility over `elicitation.items`, and return the best of them.

        `ask` is given two items, and returns `"a"`, `"b"`, `"skip"` or `"quit"`. Each answer is
        saved at once, and a later call goes on from them all.
        """
        context = self._context(overrides)
        graph = graph_for(context.settings)
        method: Any = graph[require_known(graph, "elicitation")]
        return dict(method.choose(context, ask, questions, top))

    def site(self, name: str, *, server: str | None = None) -> dict[str, Any]:
        """Take part in a federated run as this site, with the rows that these settings give it."""
        context = self._context({"federated_reward.address": server} if server else None)
        graph = graph_for(context.settings)
        method: Any = graph[require_known(graph, "federated_reward")]
        require_sound(graph, context, method.inputs, "take part")
        return dict(method.take_part(context, name))

    def _context(self, overrides: Mapping[str, Any] | None = None) -> Context:
        """Open the project, unless its ledger has lost requests."""
        context = self._context_to_repair(overrides)
        require_up_to_date(context.workspace)
        return context

    def _context_to_repair(self, overrides: Mapping[str, Any] | None = None) -> Context:
        """Open it even then, for the commands that examine or repeat those requests."""
        settings = load_settings(self.folder, overrides)
        with explained("Opening the project"):
            return Context(open_workspace(self.folder, settings), settings)


def _prepare(context: Context, steps: Sequence[Step]) -> None:
    """A missing file or model stops the run before it starts."""
    try:
        for step in steps:
            step.prepare(context)
    except HeadwaterError as error:
        announce(context.settings, "run_failed", str(error), job="retrain", run=None)
        raise


def _by_default(context: Context, graph: Graph) -> list[str]:
    """Everything or, in a project without sources, whatever needs none."""
    apart = [name for name in graph if graph["raw"] not in with_ancestors(graph, [name])]
    return apart if apart and not context.settings.sources else list(graph)


def _chosen(context: Context, asset: str, latest: bool) -> Build:
    # One that ran under an override can be looked at, though the settings leave it off.
    review = context.workspace.ledger.latest(CheckRun, asset)
    if review is None:
        require_known(graph_for(context.settings), asset)
    return (
        context.workspace.ledger.build(review.build)
        if latest and review
        else context.current(asset)
    )
