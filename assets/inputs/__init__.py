"""Open the files, pretrained models and checkpoints that steps read."""
