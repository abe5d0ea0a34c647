"""Do chains of a model, each taught by the last, make random colour words efficient?

The positive control is a chain of nearest-neighbour learners. A model that cannot learn four words
from examples nearly as well as they do is too weak, and its low loss is a collapse to one word.
"""

from evaluations import metrics_of
from trials import Outcome, estimate_in

from headwater.methods.color_naming.step import is_learner
from headwater.stats.intervals import Estimate


def run(options):
    metrics = metrics_of("colors", options)
    start = metrics["generation_0.loss"]
    model, neighbour = (estimate_in(metrics, f"{who}chains.loss") for who in ("", "neighbour."))
    arms = {
        "the random start": Estimate(start, start, start),
        f"the model's chains, with {metrics['chains.words']:.1f} words": model,
        f"a nearest neighbour's, with {metrics['neighbour.chains.words']:.1f}": neighbour,
    }
    effect, control = (
        Estimate(start - end.value, start - end.high, start - end.low) for end in (model, neighbour)
    )
    return Outcome(arms, effect, control, not is_learner(metrics))
