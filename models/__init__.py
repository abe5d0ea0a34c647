"""Loading, training, sampling, scoring and packaging of models."""
