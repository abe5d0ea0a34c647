"""Delete what erased rows reached, issue a receipt, and verify both afterwards."""
