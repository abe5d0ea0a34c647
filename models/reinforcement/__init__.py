"""Reinforcement learning: PPO and GRPO, their rewards, and their regularizers."""
