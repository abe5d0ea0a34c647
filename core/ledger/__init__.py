"""The project's text-free, hash-chained history."""
