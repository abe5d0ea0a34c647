"""Learning from rewards: PPO and GRPO, what holds them to a reference, and what rewards them."""
