"""From source files to records."""
