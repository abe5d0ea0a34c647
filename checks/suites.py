"""The expectations that each data version must meet."""

from typing import TYPE_CHECKING

from headwater.checks.expectations import Expectation, validate
from headwater.ledger.entries import CheckResult
from headwater.settings.schema import Checks
from headwater.steps.contract import Check

if TYPE_CHECKING:
    import polars as pl

FACTS = ("id", "split", "kind", "label")


def _in_set(name: str, description: str, column: str, values: list[object]) -> Expectation:
    arguments = {"column": column, "value_set": values}
    return Expectation(Check(name, description), "ExpectColumnValuesToBeInSet", arguments)


def _suite(asset: str, thresholds: Checks) -> list[Expectation]:
    common = [
        Expectation(
            Check("enough_rows", "It holds at least `checks.min_rows` rows."),
            "ExpectTableRowCountToBeBetween",
            {"min_value": thresholds.min_rows},
            f"checks.min_rows is {thresholds.min_rows:,}. Add data, or lower it."
            f" `headwater show {asset} --latest` says where the others went.",
        ),
        Expectation(
            Check("unique_ids", "No two rows share an id."),
            "ExpectColumnValuesToBeUnique",
            {"column": "id"},
        ),
        _in_set("has_a_prompt", "Every conversation has a user's turn.", "has_prompt", [True]),
    ]
    specific = {
        "raw": Expectation(
            Check("labels_in_range", "The label of a pair or a rating is between 0 and 1."),
            "ExpectColumnValuesToBeBetween",
            {"column": "vote", "min_value": 0, "max_value": 1},
        ),
        "filtered": _in_set(
            "has_a_split", "Every row is in train or test.", "split", ["train", "test"]
        ),
        "minimized": _in_set("no_personal_data", "A second scan finds nothing.", "findings", [0]),
        "unlearned": _in_set("nothing_restricted", "Every row may be used.", "restricted", [False]),
        "relabelled": _in_set("labels_decided", "No vote is left open.", "vote", [0.0, 1.0]),
    }
    return [*common, specific[asset]]


def data_checks(asset: str) -> tuple[Check, ...]:
    return tuple(expectation.check for expectation in _suite(asset, Checks()))


def check_rows(
    asset: str, rows: "pl.DataFrame", thresholds: Checks, **findings: "pl.Expr | pl.Series"
) -> list[CheckResult]:
    """Run an asset's suite on `rows`, which need only `FACTS` and their messages' roles.

    `findings` are the further columns that the asset's own expectation tests.
    """
    import polars as pl

    is_user = pl.element().struct.field("role") == "user"
    facts = rows.select(
        pl.col("id").rank("dense"),  # pandas is slow with a million texts
        pl.col("split").fill_null("none").cast(pl.Categorical),
        has_prompt=pl.any_horizontal(pl.col("prompt", "a").list.eval(is_user).list.any()),
        # A missing label must fail the check, and Great Expectations passes over nulls.
        vote=pl.when(pl.col("kind").is_in(["pair", "rating"])).then(pl.col("label").fill_null(-1)),
        **findings,
    )
    return validate(facts, _suite(asset, thresholds))
