"""The optional asset `federated_reward`. See README.md."""
