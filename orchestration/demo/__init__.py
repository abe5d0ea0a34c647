"""The demo: a project of generated support-desk feedback."""
