"""What the labels reward: features of pairs, their names, and their effects."""
