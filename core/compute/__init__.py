"""Run work in this process, in local workers or on Ray."""
