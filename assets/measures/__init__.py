"""What the evaluation measures of a candidate, beside its rivals and its base."""
