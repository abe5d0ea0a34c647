"""The filter rules."""
