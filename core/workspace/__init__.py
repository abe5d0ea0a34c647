"""A project's stored state, on this machine or on shared servers."""
