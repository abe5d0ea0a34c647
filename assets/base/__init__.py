"""Base classes for steps that train or evaluate models."""
