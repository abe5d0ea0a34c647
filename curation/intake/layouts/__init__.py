"""The layouts of rows, such as TRL's or ShareGPT's, and how each becomes records."""
