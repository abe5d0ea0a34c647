"""Recipes: which examples a policy learns from, and in which phases."""
