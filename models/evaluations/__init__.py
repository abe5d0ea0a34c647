"""Evaluations that say more than accuracy."""
