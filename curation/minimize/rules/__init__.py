"""Rules for personal data with a fixed form: a pattern, then a validator or a test of context."""
