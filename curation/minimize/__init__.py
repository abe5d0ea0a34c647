"""Finding personal data, and replacing it."""
