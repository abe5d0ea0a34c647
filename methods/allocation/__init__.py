"""The optional asset `allocation`. See README.md."""
