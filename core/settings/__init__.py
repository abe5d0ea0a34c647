"""The contents of headwater.toml, and how they are read."""
