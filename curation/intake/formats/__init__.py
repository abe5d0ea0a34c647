"""The kinds of file that rows come in."""
