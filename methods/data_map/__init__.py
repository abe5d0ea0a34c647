"""The optional asset `data_map`. See README.md."""
