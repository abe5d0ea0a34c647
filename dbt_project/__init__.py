"""The filter rules, as a dbt project."""

from pathlib import Path

FOLDER = Path(__file__).parent
