"""Personal data that has a shape: a pattern proposes, and a validator or the context decides."""
