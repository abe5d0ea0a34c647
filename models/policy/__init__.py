"""The policy: rendering, scoring, losses and the training loop."""
