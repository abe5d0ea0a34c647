"""The record schema, and the examples, episodes and questions that are made from records."""
