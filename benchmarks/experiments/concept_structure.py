"""Do a model's clusters match people's categories? A shuffle has an AMI of zero."""

from evaluations import metrics_of
from trials import Outcome, estimate_in


def run(options):
    metrics = metrics_of("concepts", options)
    names = {"the input embeddings": "static_ami", "the best layer": "ami"}
    arms = {arm: estimate_in(metrics, name) for arm, name in names.items()}
    return Outcome(arms, arms["the best layer"])
