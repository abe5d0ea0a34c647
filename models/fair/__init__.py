"""A Bayesian logistic scorer under a penalty on the gap between two groups' scores."""
