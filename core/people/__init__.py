"""Who a row belongs to: the spellings of an id, and which sources name the same people."""
