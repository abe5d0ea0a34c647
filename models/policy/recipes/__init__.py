"""Recipes: which lessons a policy learns from, and in which phases."""
