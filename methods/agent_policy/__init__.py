"""The optional asset `agent_policy`. See README.md."""
