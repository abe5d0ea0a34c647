"""What a policy acts in. Each runs in a process of its own, so these import nothing heavy."""
