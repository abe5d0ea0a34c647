"""Read source files into records."""
