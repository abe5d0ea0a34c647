"""The work behind the steps that train and evaluate models."""
