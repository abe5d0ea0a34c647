"""Readers for the file formats that rows come in."""
