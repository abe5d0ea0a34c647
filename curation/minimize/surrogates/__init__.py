"""Surrogates: generated values that have the form of the ones they replace."""
