"""SAC with a transformer critic and N-step targets, after T-SAC (arXiv 2503.03660)."""
