"""Describe every build and check run as OpenLineage events, which are the same each time."""

import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import timedelta

import requests
from openlineage.client import event_v2 as ol
from openlineage.client import facet_v2 as facets
from openlineage.client.serde import Serde
from openlineage.client.transport.http import ApiKeyTokenProvider, HttpConfig, HttpTransport

from headwater import __version__
from headwater.audit import Json
from headwater.errors import HeadwaterError
from headwater.ledger.entries import Build, CheckRun
from headwater.progress import Progress
from headwater.records.schema import MEANINGS, SCHEMA
from headwater.steps.contract import Context

_PRODUCER = f"pkg:generic/headwater@{__version__}"
_ENDPOINT = "api/v1/lineage"


def lineage_events(context: Context) -> list[ol.RunEvent]:
    ledger, events = context.workspace.ledger, list[ol.RunEvent]()
    namespace, hashes = f"headwater://{context.settings.name}", ledger.hashes()
    for build in ledger.history(Build):
        events += _build_events(namespace, build)
    for check_run in ledger.history(CheckRun):
        events += _check_events(namespace, check_run, hashes[check_run.number - 1])
    return sorted(events, key=lambda event: event.eventTime)


def as_json_lines(events: Sequence[ol.RunEvent]) -> str:
    return "".join(f"{Serde.to_json(event)}\n" for event in events)


def send_events(events: Sequence[ol.RunEvent], url: str) -> None:
    """Post events to a lineage server. `url` may or may not end in the API's path."""
    for name in ("openlineage", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    config = HttpConfig(url=url.rstrip("/").removesuffix(_ENDPOINT).rstrip("/") + "/", timeout=30)
    if key := os.environ.get("OPENLINEAGE_API_KEY"):
        config.auth = ApiKeyTokenProvider({"api_key": key})
    transport, progress = HttpTransport(config), Progress("Sending lineage events", len(events))
    for sent, event in enumerate(events):
        try:
            transport.emit(event)
        except requests.RequestException as error:
            response = error.response
            cause = type(error).__name__ if response is None else f"status {response.status_code}"
            raise HeadwaterError(
                f"The pack is written, but the server took only {sent:,} of {len(events):,} events"
                f" ({cause}). Check its address and OPENLINEAGE_API_KEY, and send them again."
            ) from None
        progress.advance()


def _build_events(namespace: str, build: Build) -> Iterator[ol.RunEvent]:
    assert build.at is not None
    files = build.fingerprint.parameters.get("files", {})
    versions = build.fingerprint.inputs | {f"sources/{n}": files[n] for n in files if files[n]}
    inputs = [ol.InputDataset(namespace, n, facets=_version_facet(v)) for n, v in versions.items()]
    output = ol.OutputDataset(namespace, build.asset, facets=_version_facet(build.version))
    if build.namespace == "rows" and build.counts:
        field = facets.schema_dataset.SchemaDatasetFacetFields
        fields = [field(n, str(dtype.base_type()), MEANINGS[n]) for n, dtype in SCHEMA.items()]
        schema = facets.schema_dataset.SchemaDatasetFacet(fields, producer=_PRODUCER)
        statistics = facets.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
        output.facets = _version_facet(build.version) | {"schema": schema}
        row_count = statistics(build.counts.rows, producer=_PRODUCER)
        output.outputFacets = {"outputStatistics": row_count}
    started = build.at - timedelta(seconds=max(build.seconds, 0.001))
    for state, time, outputs in (("START", started, []), ("COMPLETE", build.at, [output])):
        yield ol.RunEvent(
            eventType=ol.RunState(state),
            eventTime=time.isoformat(timespec="microseconds"),
            producer=_PRODUCER,
            run=ol.Run(str(uuid.UUID(build.mlflow_run_id))),
            job=ol.Job(namespace, build.asset),
            inputs=inputs,
            outputs=outputs,
        )


def _check_events(namespace: str, check_run: CheckRun, entry_hash: str) -> Iterator[ol.RunEvent]:
    assert check_run.at is not None
    quality = facets.data_quality_assertions_dataset
    assertions = [
        quality.Assertion(r.check, r.passed, severity="error" if r.blocking else "warn")
        for r in check_run.results
    ]
    facet = quality.DataQualityAssertionsDatasetFacet(assertions, producer=_PRODUCER)
    checked = ol.InputDataset(namespace, check_run.asset, facets=_version_facet(check_run.version))
    checked.inputFacets = {"dataQualityAssertions": facet}
    for state in ("START", "FAIL" if check_run.failures else "COMPLETE"):
        yield ol.RunEvent(
            eventType=ol.RunState(state),
            eventTime=check_run.at.isoformat(timespec="microseconds"),
            producer=_PRODUCER,
            run=ol.Run(str(uuid.UUID(entry_hash[:32], version=4))),
            job=ol.Job(namespace, f"{check_run.asset}.checks"),
            inputs=[checked],
        )


def _version_facet(version: str) -> Json:
    facet = facets.dataset_version_dataset.DatasetVersionDatasetFacet
    return {"version": facet(version, producer=_PRODUCER)}
