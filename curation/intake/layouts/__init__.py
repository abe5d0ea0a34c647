"""The shapes that rows come in. `detection.py` lists them."""
