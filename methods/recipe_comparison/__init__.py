"""The optional asset `recipe_comparison`. See README.md."""
