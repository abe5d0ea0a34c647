"""The `Project` class. Heavy libraries are imported late, so that commands start quickly."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.audit.registry import promote, roll_back
from headwater.audit.requests import attest, describe_requests
from headwater.orchestration import auditing, privacy, running, scaffold, views
from headwater.settings.loading import settings_or_defaults
from headwater.steps.contract import Context, open_context
from headwater.workspace.continuity import require_up_to_date

if TYPE_CHECKING:
    from dagster import Definitions

StrPath = str | PathLike[str]
Json = dict[str, Any]
Fields = Mapping[str, Any]


class Project:
    """A folder with a headwater.toml.

    Each method returns what the command of the same name prints under `--json`, and raises
    `HeadwaterError` where that exits with 1 or 2. `overrides` maps `table.key` to a value.
    """

    def __init__(self, folder: StrPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()

    # Setting up

    @classmethod
    def init(cls, folder: StrPath = ".", *, name: str | None = None) -> "Project":
        """Start a project, with commented settings and a .gitignore that keeps data out of git."""
        project = cls(folder)
        scaffold.write_project(project.folder, name)
        return project

    @classmethod
    def demo(cls, folder: StrPath = "headwater-demo") -> "Project":
        """Write a project of generated support-desk feedback, ready to run."""
        from headwater.orchestration.demo.project import write_demo

        project = cls(folder)
        write_demo(project.folder)
        return project

    def add(self, *files: StrPath, name: str, **settings: Any) -> None:
        """Declare a source, or add files to one. `settings` are those of `[sources.NAME]`."""
        scaffold.add_source(self.folder, name, [str(file) for file in files], settings)

    # Trying files and prompts, which needs no project

    def preview(
        self, file: StrPath, *, source: str | None = None, settings: Fields | None = None
    ) -> Iterator[Json]:
        """Yield a file's records or problems, read with `source`'s settings and then `settings`."""
        from headwater.orchestration.preview import preview_file

        return preview_file(self.folder, str(file), source, settings or {})

    def scan(
        self, file: StrPath, *, field: str, all_types: bool = False, overrides: Fields | None = None
    ) -> Iterator[Json]:
        """Yield the `spans` of personal data in one field of each row, and its scored `marks`."""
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
        overrides: Fields | None = None,
    ) -> Json:
        """Find the least that a prompt must disclose.

        The model must still give `answer`, or find `reply` about as likely, or satisfy a judge.
        """
        from headwater.orchestration.inspection import minimize_prompt

        return minimize_prompt(self.folder, prompt, answer, choices, reply, overrides or {})

    # Running, and looking at the results

    def plan(self, *assets: str, overrides: Fields | None = None) -> Json:
        """Say which `steps` would run, on which rows and for how long, with any `warnings`.

        It brings the data stages up to date, and trains nothing.
        """
        from headwater.orchestration.planning import plan_run

        return plan_run(self._context(overrides), assets, overrides or {})

    def sweep(self, vary: Mapping[str, Sequence[Any]], *, overrides: Fields | None = None) -> Json:
        """Try each combination of the values in `vary` on a validation split. Register nothing."""
        from headwater.orchestration.sweeping import sweep

        return sweep(self._context(overrides), vary, overrides or {})

    def run(self, *assets: str, overrides: Fields | None = None) -> Json:
        """Bring assets and their inputs up to date; by default, `release` and any studies.

        The result says whether the gate `held` a release, and which assets were `recomputed`.
        """
        return running.run_assets(self._context(overrides), assets, overrides or {})

    def status(self) -> Json:
        """Report each asset's state, the models' aliases and the open requests."""
        return views.describe_project(self._context())

    def show(self, asset: str, *, latest: bool = False) -> Json:
        """Describe an asset's current version. `latest` takes the newest, even if it failed."""
        context = self._context()
        return views.describe_build(context, views.find_build(context, asset, latest))

    def decisions(self, asset: str, *, latest: bool = False) -> list[Json]:
        """List the rows that an asset dropped, merged or changed, with reason, file and line."""
        from headwater.audit.decisions import locate_decisions

        context = self._context()
        return locate_decisions(context, views.find_build(context, asset, latest)).to_dicts()

    def replacements(self, *, latest: bool = False) -> Json:
        """List some rows before and after minimizing, and the terms that were replaced most."""
        from headwater.orchestration.replacements import describe_replacements

        context = self._context()
        return describe_replacements(context, views.find_build(context, "minimized", latest))

    def changes(self, *, page: StrPath | None = None, force: bool = False) -> Json:
        """Compare the latest delivery of feedback with the earlier rows, and list past metrics.

        `page` is an HTML file to write them to. `force` overwrites it.
        """
        from headwater.orchestration.changes import describe_changes

        return describe_changes(self._context(), Path(page) if page else None, force)

    def export(
        self,
        asset: str,
        file: StrPath,
        *,
        format: str | None = None,
        split: str | None = None,
        force: bool = False,
    ) -> int:
        """Write an asset's rows to a file and count them, or write a model to a folder.

        `policy` is the champion; name another version like `policy@candidate` or `policy/3`.
        `evaluation` gives per-row scores, and `evaluation.samples` and `suites` the answers.
        `force` overwrites what is there, unless the project reads it.
        """
        from headwater.orchestration.exporting import export_asset

        return export_asset(self._context(), asset, Path(file), format, force, split)

    def import_policy(
        self, folder: StrPath, *, trained_on: StrPath, overrides: Fields | None = None
    ) -> Json:
        """Make a checkpoint that was trained elsewhere on an export the current `policy`.

        Runs then judge and release it, and train no policy until `stop_importing`.
        """
        from headwater.orchestration.importing import import_policy

        checkpoint, export = (Path(path).expanduser().absolute() for path in (folder, trained_on))
        return import_policy(self._context(overrides), checkpoint, export, overrides or {})

    def stop_importing(self) -> Json:
        """Have runs train the policy again, in place of using the imported one."""
        from headwater.orchestration.importing import stop_importing

        return stop_importing(self._context())

    def ui(
        self, *, port: int = 3000, mlflow_port: int = 5000, console_port: int | None = None
    ) -> None:
        """Run Dagster, its daemon, MLflow and the console on loopback until interrupted.

        The printed links hold the token that all ask for. `HEADWATER_CONSOLE_TOKEN` can set it.
        """
        from headwater.orchestration.servers import serve

        serve(self._context(), port, mlflow_port, console_port)

    def console(self, *, port: int = 8300) -> None:
        """Run the web console on loopback until interrupted. Its printed link holds the token."""
        from headwater.orchestration.console.serving import serve_console

        serve_console(self._context(), port)

    def definitions(
        self, *, prefix: str | None = None, upstream: Iterable[Any] = ()
    ) -> "Definitions":
        """Return the Dagster definitions, to merge into your own deployment.

        `prefix` goes before every key and name. `raw` depends on the assets or keys in `upstream`.
        """
        from headwater.orchestration.definitions import build_definitions

        return build_definitions(self.folder, prefix=prefix, upstream=list(upstream))

    # Correcting labels

    def review(
        self, *, limit: int = 20, export: StrPath | None = None, force: bool = False
    ) -> list[Json]:
        """List the unreviewed pairs whose labels are most likely wrong.

        `export` is a .csv or .json file to write them to. `force` overwrites it.
        """
        from headwater.orchestration.reviewing import review_queue

        return review_queue(self._context(), limit, Path(export) if export else None, force)

    def answer(
        self, answers: Mapping[str, str] | StrPath, *, by: str | None = None
    ) -> dict[str, int]:
        """Record a review's answers: a file, or `"a"`, `"b"` or `"neither"` by row id.

        A rating takes `"good"` or `"bad"` in place of the first two, and a chat `"good"`.
        """
        from headwater.orchestration.reviewing import record_answers

        return record_answers(self._context(), answers, by)

    def approve(
        self, feature: int, *, name: str, prefer: str | None = None, weight: float | None = None
    ) -> Json:
        """Make a feature a rule that `prefer`s "with" or "without", or a knob with a `weight`."""
        from headwater.orchestration.reviewing import approve_feature

        return approve_feature(self._context(), feature, name, prefer, weight)

    # Registered models

    def chat(
        self, model: str | None = None, *, max_tokens: int = 256, temperature: float = 0.0
    ) -> Callable[[Sequence[Mapping[str, str]]], Iterator[str]]:
        """Return a function that streams replies from the champion, or from version `model`."""
        from headwater.orchestration.policies import open_chat

        return open_chat(self._context(), str(model or "policy"), max_tokens, temperature)

    def serve(self, model: str | None = None, *, port: int = 8000) -> None:
        """Serve the champion, or version `model`, to OpenAI's clients until interrupted."""
        from headwater.orchestration.policies import serve_policy

        serve_policy(self._context(), str(model or "policy"), port)

    def promote(self, model: str = "policy", *, reason: str) -> Json:
        """Make an asset's candidate, or version NAME/N, the champion, whatever the gate said."""
        context = self._context()
        with context.workspace.locked():
            return running.deploying(context, promote(context, str(model), reason))

    def rollback(self, model: str = "policy", *, reason: str | None = None) -> Json:
        """Restore the previous champion. The gate never promotes the replaced one again."""
        context = self._context()
        with context.workspace.locked():
            return running.deploying(context, roll_back(context, model, reason))

    def gc(self, *, keep: int | None = None, dry_run: bool = False) -> Json:
        """Delete stored objects that no current asset or registered model needs.

        With `keep`, registry versions without an alias go too, except that many of the newest.
        """
        from headwater.audit.collection import collect_garbage

        context = self._context()
        with context.workspace.freeing_space():
            return collect_garbage(context, keep, dry_run)

    # Privacy requests

    def requests(self) -> list[Json]:
        """List every erasure, restriction and hold, with its deadline and its number of rows."""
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
    ) -> Json:
        """Stop using some data at once. Nothing is deleted until `erase` completes the request.

        With `restrict`, the data is neither used nor deleted. With `legal_hold`, it stays in use
        and is not deleted. `reference` is for your records, such as a case number.
        """
        targets = {"subject": subject, "row": row, "mention": mention, "source": source}
        context = self._context_to_repair()
        return privacy.open_request(context, targets, restrict, legal_hold, reference, received)

    def open_requests(
        self,
        file: StrPath,
        *,
        restrict: bool = False,
        legal_hold: bool = False,
        reference: str | None = None,
        received: date | None = None,
    ) -> list[Json]:
        """Open a request for each row of a file. A row's own reference and date come first."""
        context = self._context_to_repair()
        return privacy.open_requests(context, Path(file), restrict, legal_hold, reference, received)

    def letter(self, request_id: str) -> str:
        """Return a plain letter that tells the person what their completed erasure did."""
        from headwater.audit.erasure.letter import write_letter

        return write_letter(self._context(), request_id)

    def cancel_request(self, request_id: str) -> Json:
        """Withdraw an open request, or lift a restriction or a hold."""
        return privacy.withdraw_request(self._context_to_repair(), request_id)

    def attest(self, request_id: str, *, reason: str = "") -> Json:
        """Close an erasure that waits for an imported model, by declaring that model gone."""
        context = self._context()
        return describe_requests(context, [attest(context, request_id, reason)])[0]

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
    ) -> Json:
        """Report what some rows reached, or what a model learned from.

        `export` writes the stored rows to a file, for an access request. `force` overwrites it.
        """
        targets = {"subject": subject, "row": row, "mention": mention, "source": source}
        path = Path(export) if export else None
        return privacy.trace(self._context(), targets, model, path, force)

    def erase(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        file: StrPath | None = None,
        request: str | Sequence[str] | None = None,
        expired: bool = False,
        received: date | None = None,
        reference: str | None = None,
        method: str | None = None,
        dry_run: bool = False,
        overrides: Fields | None = None,
    ) -> Json:
        """Erase data, rebuild without it and issue a receipt, without asking. It cannot be undone.

        With nothing named, it completes every open or interrupted erasure. `method` is "retrain"
        or "unlearn": by default an interrupted erasure's, or else "retrain".
        """
        from headwater.orchestration.erasure.command import erase

        targets = {"subject": subject, "row": row, "mention": mention, "source": source}
        selection = targets | {"file": file, "request": request, "expired": expired}
        context = self._context_to_repair(overrides)
        return erase(context, selection, received, reference, method, dry_run, overrides or {})

    # Auditing

    def verify(
        self,
        *,
        receipt: StrPath | None = None,
        pack: StrPath | None = None,
        public_key: str | None = None,
    ) -> Json:
        """Recheck the ledger, the stored objects and past erasures. `ok` says whether all passed.

        With a `receipt` or an audit `pack`, only that is checked, and no project is needed.
        """
        return auditing.verify(self._context_to_repair, receipt, pack, public_key)

    def diff(self, first: str, second: str | None = None) -> Json:
        """Compare two versions of data or of a model, or one version with its predecessor."""
        from headwater.audit.differences import compare_versions

        return compare_versions(self._context(), str(first), second and str(second))

    def sql(self, query: str | None = None) -> list[Json]:
        """Query the lineage tables or, without a query, list them with their columns."""
        return auditing.query_marts(self._context(), query)

    def audit(self, folder: StrPath, *, send: str | None = None) -> Json:
        """Write the audit pack, and post its events to the OpenLineage server `send`, if any."""
        return auditing.write_audit(self._context(), Path(folder).expanduser().resolve(), send)

    # Optional methods

    def choose(
        self,
        ask: Callable[[Fields, Fields], str],
        *,
        questions: int = 25,
        top: int = 5,
        overrides: Fields | None = None,
    ) -> Json:
        """Learn a person's utility over `elicitation.items`, and return the best items.

        `ask` gets two items, and returns "a", "b", "skip" or "quit". Answers are saved at once.
        """
        context = self._context(overrides)
        return dict(running.find_step(context, "elicitation").choose(context, ask, questions, top))

    def site(self, name: str, *, server: str | None = None) -> Json:
        """Take part in a federated run as the site `name`, with this project's rows."""
        context = self._context({"federated_reward.address": server} if server else None)
        return running.join_federated_run(context, name)

    def _context(self, overrides: Fields | None = None) -> Context:
        """Open the project, or raise if its ledger has lost requests."""
        context = self._context_to_repair(overrides)
        require_up_to_date(context.workspace)
        return context

    def _context_to_repair(self, overrides: Fields | None = None) -> Context:
        """Open the project even if its ledger has lost requests, to examine or repeat them."""
        return open_context(self.folder, overrides)
