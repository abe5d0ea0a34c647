"""Is more of an agent's error variance in its longer runs of a task than in its shorter ones?"""

from evaluations import metrics_of
from trials import Outcome, estimate_in


def run(options):
    metrics = metrics_of("actions", options)
    arms = {f"{half} runs": estimate_in(metrics, f"{half}.kl") for half in ("shorter", "longer")}
    return Outcome(arms, estimate_in(metrics, "longer_over_shorter.kl"))
