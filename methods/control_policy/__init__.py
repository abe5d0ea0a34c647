"""The optional asset `control_policy`. See README.md."""
