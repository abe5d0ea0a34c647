"""Which segments should get a limited budget."""
