"""The optional asset `concept_structure`. See README.md."""
