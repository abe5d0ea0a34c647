"""The optional asset `incoherence`. See README.md."""
