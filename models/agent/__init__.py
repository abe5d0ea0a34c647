"""A language agent by hierarchical preference learning, after HPL (arXiv 2510.03253)."""
