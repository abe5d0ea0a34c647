"""Reward models: Bradley-Terry over sentence embeddings, or a fine-tuned transformer."""
