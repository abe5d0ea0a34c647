"""Deleting what erased rows reached, the receipt for it, and checking both afterwards."""
