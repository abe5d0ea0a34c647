"""Warnings on a policy that learned from rewards."""

from collections.abc import Iterator, Mapping, Sequence

from headwater.ledger.entries import CheckResult
from headwater.settings.training import PolicySettings
from headwater.steps.contract import Check

SCORED = Check("samples_scored", "The reward gave a number for every sample.", blocking=False)
SIGNAL = Check("rewards_differ", "Rewards differed within a tenth of the groups or more.", False)
KERNEL = Check("kernel", "The Wasserstein kernel tells near tokens from far ones.", blocking=False)


def reinforcement_checks(settings: PolicySettings) -> tuple[Check, ...]:
    return (SCORED, SIGNAL) * settings.reinforces + (KERNEL,) * (
        settings.regularizer == "wasserstein"
    )


def check_reinforcement(
    wanted: Sequence[Check], metrics: Mapping[str, float]
) -> Iterator[CheckResult]:
    if SCORED in wanted:
        share = metrics["unscored_share"]
        yield SCORED.result(
            not share, f"{share:.1%} of the samples had no reward, and were left out."
        )
    if SIGNAL in wanted:
        passed = metrics["tied_share"] <= 0.9
        remedy = (
            " A tie teaches nothing. Raise policy.samples or policy.temperature, begin with sft, or"
            " give partial credit."
        )
        found = f"All rewards tied in {metrics['tied_share']:.0%} of the groups."
        yield SIGNAL.result(passed, found + remedy * (not passed))
    if KERNEL in wanted:
        near, far, degenerate = (metrics[f"kernel.{own}"] for own in ("near", "far", "degenerate"))
        found = (
            f"The kernel is {near:.2g} for a token's nearest neighbour, and {far:.2g} for others."
        )
        remedy = (
            " It is degenerate, and knows nothing of meaning. Unset policy.wasserstein.epsilon, or"
            " take another cost or regularizer."
        )
        yield KERNEL.result(not degenerate, found + remedy * bool(degenerate))
