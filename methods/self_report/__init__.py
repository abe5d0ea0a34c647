"""The optional asset `self_report`. See README.md."""
