"""Expectation suites and the release gate."""
