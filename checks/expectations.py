"""Run Great Expectations on a narrow frame. It never sees text, and only counts are kept."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headwater.compute.standby import Standby
from headwater.errors import HeadwaterError
from headwater.ledger.entries import CheckResult
from headwater.steps.contract import Check

if TYPE_CHECKING:
    import polars as pl

_started_early: list[Standby] = []


@dataclass(frozen=True)
class Expectation:
    """A check, and the Great Expectations class and arguments that carry it out."""

    check: Check
    type: str  # a class in `great_expectations.expectations`
    arguments: dict[str, Any]
    remedy: str = "This is a bug in Headwater."


@contextmanager
def expectations_standing_by() -> Iterator[None]:
    """Load Great Expectations in another process now, and have `validate` use that."""
    _started_early.append(Standby("great_expectations", "polars", __name__))
    try:
        yield
    finally:
        _started_early.pop().kill()


def validate(facts: "pl.DataFrame", suite: Sequence[Expectation]) -> list[CheckResult]:
    if _started_early:
        return _started_early[-1].call(validate, facts, suite)
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("headwater").add_dataframe_asset("facts")
    definition = asset.add_batch_definition_whole_dataframe("all")
    batch = definition.get_batch({"dataframe": facts.to_pandas()})
    expectations = [
        getattr(gx.expectations, e.type)(**e.arguments, meta={"check": e.check.name}) for e in suite
    ]
    results = batch.validate(gx.ExpectationSuite("headwater", expectations), result_format="BASIC")
    by_name = {result.expectation_config.meta["check"]: result for result in results.results}
    return [_as_check_result(expected, by_name[expected.check.name]) for expected in suite]


def _as_check_result(expectation: Expectation, result: Any) -> CheckResult:
    if not result.result:  # it crashed, which says nothing about the data
        raise HeadwaterError(f"The check {expectation.check.name} could not be run. This is a bug.")
    if "unexpected_count" in result.result:
        summary = "{unexpected_count:,} of {element_count:,} rows fail.".format(**result.result)
    else:
        summary = f"Found {result.result['observed_value']:,}."
    message = summary if result.success else f"{summary} {expectation.remedy}"
    return expectation.check.result(bool(result.success), message)
