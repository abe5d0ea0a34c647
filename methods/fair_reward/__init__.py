"""The optional asset `fair_reward`. See README.md."""
