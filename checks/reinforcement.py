"""Non-blocking checks on a policy that learned from rewards."""

from collections.abc import Iterator, Mapping, Sequence

from headwater.ledger.entries import CheckResult
from headwater.settings.training import PolicySettings
from headwater.steps.contract import Check

SCORED = Check("samples_scored", "The reward gave a number for every sample.", blocking=False)
SIGNAL = Check("rewards_differ", "Rewards differed within a tenth of the groups or more.", False)
KERNEL = Check("kernel", "The Wasserstein kernel tells near tokens from far ones.", blocking=False)


def reinforcement_checks(settings: PolicySettings) -> tuple[Check, ...]:
    checks = (SCORED, SIGNAL) if settings.reinforces else ()
    return (*checks, KERNEL) if settings.regularizer == "wasserstein" else checks


def check_reinforcement(
    checks: Sequence[Check], metrics: Mapping[str, float]
) -> Iterator[CheckResult]:
    if SCORED in checks:
        share = metrics["unscored_share"]
        message = f"{share:.1%} of the samples had no reward, and were left out."
        yield SCORED.result(not share, message)
    if SIGNAL in checks:
        passed = metrics["tied_share"] <= 0.9
        message = f"All rewards tied in {metrics['tied_share']:.0%} of the groups."
        remedy = (
            " A tie teaches nothing. Raise policy.samples or policy.temperature, begin with sft, or"
            " give partial credit."
        )
        yield SIGNAL.result(passed, message if passed else message + remedy)
    if KERNEL in checks:
        near, far, degenerate = (metrics[f"kernel.{key}"] for key in ("near", "far", "degenerate"))
        message = (
            f"The kernel is {near:.2g} for a token's nearest neighbour, and {far:.2g} for others."
        )
        remedy = (
            " It is degenerate, and knows nothing of meaning. Unset policy.wasserstein.epsilon, or"
            " take another cost or regularizer."
        )
        yield KERNEL.result(not degenerate, message + remedy if degenerate else message)
