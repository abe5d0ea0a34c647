"""The optional asset `color_naming`. See README.md."""
