"""The base class of every optional method, built in or installed from another package."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from headwater.assets.reporting import document, keep_findings, publish
from headwater.audit.reports.terminal import Json, interval, table
from headwater.hashing import digest_file
from headwater.settings.methods import MethodSettings
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.steps.influence import every_input_row

SettingsT = TypeVar("SettingsT", bound=MethodSettings)


class Method(Step, Generic[SettingsT]):
    """An asset that is in the graph when the settings have a table of its name.

    Its report is rendered from the `report.jinja` beside its module, or else lists the results.
    """

    settings_class: ClassVar[type[MethodSettings]]
    headline: ClassVar[Sequence[str]] = ()  # the metrics that `run` prints. Empty: all of them
    group = "studies"
    kinds = frozenset({"python"})
    inputs: tuple[str, ...] = ("relabelled",)
    template = "report"
    is_confined = True

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings

    def parameters(self, context: Context) -> dict[str, Any]:
        return self.settings.masked(context.workspace.key) | {"seed": context.settings.seed}

    def report(
        self,
        context: Context,
        attempt: Attempt,
        metrics: Mapping[str, float],
        findings: Mapping[str, Any] | None = None,
    ) -> Files:
        """Finish `compute`: write the report, and record that every input row influenced it.

        `metrics` go to the ledger and to MLflow, so their names must quote no row. `findings` are
        JSON values that may quote rows. They stay in the store, with any files in `attempt.folder`.
        """
        metrics = {name: float(value) for name, value in metrics.items()}
        keep_findings(attempt, findings=dict(findings or {}))
        files = [digest_file(file) for file in sorted(attempt.folder.rglob("*")) if file.is_file()]
        publish(self, context, attempt, dict(findings or {}), metrics=metrics)
        consumed = every_input_row(context, self.inputs)
        return document(self, context, metrics, files, consumed=consumed)

    @classmethod
    def show(cls, asset: Json) -> None:
        """Print a build's results. `asset` is what `headwater show --json` gives."""
        metrics = asset["metrics"]
        names = cls.headline or [name for name in metrics if not name.endswith(("_low", "_high"))]
        rows = (
            [name, interval(metrics, name) if f"{name}_low" in metrics else f"{metrics[name]:,.5g}"]
            for name in names
            if name in metrics
        )
        table([asset["asset"], ">Value"], rows)
