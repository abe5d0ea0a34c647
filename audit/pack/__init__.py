"""The audit pack: documents written from the ledger, and a manifest to verify them by."""
