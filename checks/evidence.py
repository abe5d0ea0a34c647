"""The gate's conditions on what the evaluation measured. No evidence is no pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from headwater.checks.models import check_sample_size
from headwater.ledger.entries import Condition
from headwater.settings.gate import Gate

Metrics = Mapping[str, float]
Result = Literal["passed", "held", "inconclusive"]

LABELS = {
    "champion": "the champion",
    "best": "the best model so far",
    "base": "its base",
    "length": "length alone",
}
_CEILING = 0.95
# For each measure of a policy's answers: its limit in `[gate]`, the sign of a change for the worse,
# and how a finding words that change.
_WRITING = {
    "leaks_change": ("max_leak_rise", 1, "share of answers with personal data rose"),
    "placeholders_change": ("max_leak_rise", 1, "share of answers with a placeholder rose"),
    "empty_change": ("max_empty_rise", 1, "share of empty answers rose"),
    "repetition_change": ("max_repetition_rise", 1, "share of repeated phrases rose"),
    "length_growth": (
        "max_length_rise",
        1,
        "length of its answers, as a share of the base's, rose",
    ),
    "stop_rate_change": ("max_stop_fall", -1, "share of answers that end by themselves fell"),
    "divergence_change": ("max_divergence", 1, "drift from its base model, in nats a token, rose"),
}


@dataclass(frozen=True)
class GateMetric:
    """The metric that a model is judged by, and the trivial baseline that it must beat."""

    name: str
    baseline: str = "base"

    def lead_over(self, other: str) -> str:
        """Name the metric of the candidate's lead over another scorer."""
        is_gain = (self.name, other) == ("accuracy", "champion")
        return "gain" if is_gain else f"{self.name}_over_{other}"

    def beats_best(self, metrics: Metrics) -> bool:
        """Say whether a candidate takes the title: it is the first, faultless, or clearly better.

        A lead that could be luck does not count, or the title would pass to ever worse models.
        """
        lows = (metrics.get(f"{self.lead_over(rival)}_low") for rival in ("best", "champion"))
        return metrics.get("accuracy") == 1 or next((v for v in lows if v is not None), 1) > 0


def decisive(conditions: Sequence[Condition]) -> Condition:
    """Return the first condition that holds a model, or else the first that is inconclusive."""
    return min(conditions, key=lambda c: ["held", "inconclusive", "passed"].index(c.result))


def quality_condition(
    metrics: Metrics, by: GateMetric | None, margin: float, minimum: int
) -> Condition:
    """Require a model to beat its trivial baselines, and be within the margin of earlier ones."""
    if by is None:
        finding = "No held-out data could judge it, so none was asked for."
        return Condition(name="score", result="passed", finding=finding)
    count, unit = ("pairs", "pairs") if by.name == "accuracy" else (f"{by.name}.items", "examples")
    sample_size = check_sample_size("model", int(metrics.get(count, 0)), minimum, unit)
    if not sample_size.passed:
        return Condition(name=by.name, result="inconclusive", finding=sample_size.message)
    margin *= metrics.get("score.unit", 1)
    tests = list(_comparisons(metrics, by, margin))
    if (worst := decisive(tests)).result != "passed":
        return worst
    return worst.model_copy(update={"finding": " ".join(test.finding for test in tests)})


def other_conditions(
    metrics: Metrics, slices: Sequence[Mapping[str, Any]], limits: Gate, is_policy: bool
) -> list[Condition]:
    """Return the conditions on a model's slices and, for a policy, on what it writes."""
    conditions = [_slice_condition(slices, limits.margin)] if slices else []
    if is_policy:
        conditions += [
            writing_condition(metrics, limits),
            *_answer_conditions(metrics, limits.margin),
        ]
    return conditions


def writing_condition(metrics: Metrics, limits: Gate) -> Condition:
    """Require the interval of each change from the base model's answers to lie within its limit.

    A policy can win on pairs while its text falls apart.
    """
    if not all(f"writing.{measure}" in metrics for measure in _WRITING):
        finding = (
            "It answered no prompt, so nothing is known of its writing. See evaluation.prompts."
        )
        return Condition(name="writing", result="inconclusive", finding=finding)
    prompts = f"On {metrics['writing.prompts']:,.0f} prompts"
    finding = f"{prompts}, all {len(_WRITING)} measures of its answers are within their limits."
    tests = [Condition(name="writing", result="passed", finding=finding)]
    for measure, (setting, sign, fault) in _WRITING.items():
        change, *ends = (sign * value for value in _estimate(metrics, f"writing.{measure}"))
        (low, high), limit = sorted(ends), getattr(limits, setting)
        is_worse = low > limit
        if is_worse or high > limit:
            finding = f"{prompts}, the {fault} by {change:.2f} ({low:.2f} to {high:.2f})"
            finding += f", and gate.{setting} is {limit:g}."
            result: Result = "held" if is_worse else "inconclusive"
            tests.append(Condition(name="writing", result=result, finding=finding))
    return decisive(tests)


def _comparisons(metrics: Metrics, by: GateMetric, margin: float) -> Iterator[Condition]:
    def test(name: str, label: str, bar: float, bar_label: str) -> Condition:
        value, low, high = _estimate(metrics, name)
        relation = "lies above" if low > bar else "lies below" if high < bar else "includes"
        finding = f"{label} is {value:.3f}, and the interval ({low:.3f} to {high:.3f})"
        result: Result = "passed" if low > bar else "held" if value <= bar else "inconclusive"
        return Condition(name=by.name, result=result, finding=f"{finding} {relation} {bar_label}.")

    if by.name == "accuracy":
        yield test("accuracy", "Its accuracy", 0.5, "chance, 0.5")
    baseline = "the baseline" if by.name == "score" else LABELS[by.baseline]
    lead = by.lead_over(by.baseline)
    # Above chance, a policy has moved from its base the right way. If the base already ranks nearly
    # every pair rightly, no lead could be shown, and it is enough to rank them as well.
    if (
        metrics.get("base.accuracy_high", 0) > _CEILING
        and lead == "accuracy_over_base"
        and metrics[lead] >= 0
    ):
        finding = (
            f"Its base scores {metrics['base.accuracy']:.3f}, which leaves no room for a lead."
        )
        yield Condition(name=by.name, result="passed", finding=finding)
    else:
        yield test(lead, f"Its lead over {baseline}", 0, "0")
    for rival in ("champion", "best"):
        if (name := by.lead_over(rival)) in metrics:
            yield test(
                name, f"Its gain over {LABELS[rival]}", -margin, f"the margin, {-margin:.3g}"
            )


def _slice_condition(slices: Sequence[Mapping[str, Any]], margin: float) -> Condition:
    worst = max(slices, key=lambda row: row["fall"])
    if worst["fall"] <= margin:
        finding = "It is not clearly worse in any source or segment, or in the newest week."
        return Condition(name="segments", result="passed", finding=finding)
    finding = (
        f"In the {worst['kind']} {worst['name']}, its accuracy is {worst['fall']:.3f} below that of"
        f" {LABELS[worst['fall_from']]}, on {worst['pairs']:,} pairs."
    )
    return Condition(name="segments", result="held", finding=finding)


def _answer_conditions(metrics: Metrics, margin: float) -> Iterator[Condition]:
    """Yield the conditions on general ability, on the judge's verdicts, and on each suite."""

    def condition(name: str, is_worse: bool, finding: str) -> Condition:
        return Condition(name=name, result="held" if is_worse else "passed", finding=finding)

    if "ability" in metrics:
        finding = "It gets {ability:.0%} of the general questions right, and its base {0:.0%}."
        finding = finding.format(metrics["base.ability"], ability=metrics["ability"])
        yield condition("ability", metrics["ability_change_high"] < -margin, finding)
    if "judge.win_rate" in metrics:
        rate, low, high = _estimate(metrics, "judge.win_rate")
        is_believed = metrics.get("judge.agreement_low", 0) > 0.5
        finding = f"At equal length, its win rate is {rate:.0%} ({low:.0%} to {high:.0%})."
        if not is_believed:
            finding += (
                " That does not count: the judge has not been shown to agree with your votes."
            )
        yield condition("judge", is_believed and high < 0.5, finding)
    for cases in (
        name for name in metrics if name.startswith("suites.") and name.endswith(".cases")
    ):
        suite = cases.removesuffix(".cases")
        rates = {r: metrics[key] for r in LABELS if (key := f"{suite}.{r}.pass_rate") in metrics}
        rival = max(rates.keys() - {"base"} or rates, key=lambda name: (rates[name], name))
        rate = metrics[f"{suite}.pass_rate"]
        finding = f"It passes {rate:.0%} of {suite}, and {LABELS[rival]} {rates[rival]:.0%}."
        yield condition(suite, rate < rates[rival] - margin - 1e-9, finding)


def _estimate(metrics: Metrics, name: str) -> tuple[float, float, float]:
    return metrics[name], metrics[f"{name}_low"], metrics[f"{name}_high"]
