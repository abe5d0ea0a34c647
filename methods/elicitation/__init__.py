"""The optional asset `elicitation`. See README.md."""
