"""Fetch an MLflow experiment's traces, with their assessments."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from headwater.curation.intake.remote.base import RemoteFile, digest_rows, write_rows
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.settings.sources import Source

PREFIX = "mlflow+"

_PAGE = 100  # traces


class Traces(RemoteFile):
    """All of an experiment's traces. There is no cursor, since feedback may come much later."""

    def __init__(self, source: Source, project: Path) -> None:
        self.name, self._experiment = f"{source.path[0]}#{source.query}", str(source.query)
        self._uri = os.path.expandvars(source.path[0].removeprefix(PREFIX))
        if self._uri.startswith("sqlite:///"):
            file = project / self._uri.removeprefix("sqlite:///")
            if not file.is_file():  # MLflow would create it
                raise InputError(f"{file} does not exist. Correct the source's path.")
            self._uri = f"sqlite:///{file}"

    @cached_property
    def version(self) -> str:
        infos = (trace.info.to_dict() for trace in self._search(include_spans=False))
        return digest([self.name, digest_rows(infos)])

    def download(self, target: Path, after: Any = None) -> None:
        write_rows(map(_as_row, self._search(include_spans=True)), target, self.name)

    def _search(self, include_spans: bool) -> Iterator[Any]:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        try:
            client, token = MlflowClient(self._uri), None
            if not (experiment := client.get_experiment_by_name(self._experiment)):
                raise InputError(
                    f"{self.name} is no experiment. Set the source's query to its name."
                )
            while True:
                page = client.search_traces(
                    locations=[experiment.experiment_id],
                    max_results=_PAGE,
                    page_token=token,
                    include_spans=include_spans,
                )
                yield from page
                if not (token := page.token):
                    return
        except MlflowException as error:
            raise InputError(
                f"Cannot read {self.name} ({error.error_code}). Check the address, and the"
                " credentials in the environment, such as MLFLOW_TRACKING_TOKEN."
            ) from None


def _as_row(trace: Any) -> dict[str, Any]:
    """Shape a trace as `mlflow.search_traces` does, which is what the preset `mlflow` reads."""
    root = next((span for span in trace.data.spans if span.parent_id is None), None)
    return {
        "trace_id": trace.info.trace_id,
        "request_time": trace.info.request_time,
        "request": root and root.inputs,
        "response": root and root.outputs,
        "trace_metadata": trace.info.trace_metadata,
        "tags": trace.info.tags,
        "assessments": [assessment.to_dictionary() for assessment in trace.info.assessments],
    }
