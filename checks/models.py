"""Checks on checkpoints and evaluations. The assets measure; this file judges."""

from headwater.ledger.entries import CheckResult
from headwater.steps.contract import Check

FINITE = Check("finite_weights", "No weight is infinite or NaN.")
RELOADS = Check("reloads", "The stored files load again, as the weights that were trained.")
CHECKPOINT_CHECKS = (FINITE, RELOADS)
SOUND = Check("environment", "The environment never raised, hung or crashed.", blocking=False)


def check_checkpoint(version: str, reloaded_version: str, non_finite: int) -> list[CheckResult]:
    same = version == reloaded_version
    remedy = " Lower the learning rate, and run again." if non_finite else ""
    return [
        FINITE.result(non_finite == 0, f"{non_finite:,} weights are not finite.{remedy}"),
        RELOADS.result(same, f"It reloads as {reloaded_version[:12]}, and is {version[:12]}."),
    ]


def sample_size_check(model: str) -> Check:
    description = f"At least `checks.min_test_pairs` held-out pairs judge the {model}."
    return Check(f"{model}_sample_size", description, blocking=False)


def check_sample_size(model: str, pairs: int, minimum: int, unit: str = "pairs") -> CheckResult:
    message = f"The {model} was judged on {pairs:,} held-out {unit}"
    if pairs < minimum:
        message += f", and checks.min_test_pairs asks for {minimum:,}"
    return sample_size_check(model).result(pairs >= minimum, f"{message}.")
