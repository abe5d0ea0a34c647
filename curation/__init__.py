"""The data stages as plain functions: rows in, rows and decisions out."""
