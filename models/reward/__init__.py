"""The reward model: Bradley-Terry over sentence embeddings."""
