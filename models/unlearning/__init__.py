"""Unlearning from weights, and measuring what a model still holds."""
