"""Erasure's sequence, as a Dagster job and as the command that launches it."""
