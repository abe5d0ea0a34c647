"""Learn one person's utility from pairwise choices, by preferential Bayesian optimization."""
