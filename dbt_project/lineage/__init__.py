"""Marts over the ledger."""
