"""Checks on data and models, and the release gate."""
