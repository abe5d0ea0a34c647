"""The code that registered models run. Packaging copies it, so it may import only its siblings."""
