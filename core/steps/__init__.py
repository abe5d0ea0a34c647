"""The step contract, and the one wrapper that runs every step."""
