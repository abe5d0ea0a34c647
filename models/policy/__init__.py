"""The policy: tokenizing, scoring, sampling, losses and training."""
