"""The least disclosure that still works."""
