"""Present steps to Dagster as assets and asset checks."""
