"""A scorer trained across sites, which first fill out their data along a shared geometry."""
