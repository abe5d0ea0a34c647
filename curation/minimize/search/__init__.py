"""Search for the least that a prompt must disclose for a model to answer it."""
