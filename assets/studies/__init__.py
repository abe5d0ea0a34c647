"""What the studies and the evaluations draw on."""
