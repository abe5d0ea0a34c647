"""The work behind the data steps, from reading files to settling labels."""
