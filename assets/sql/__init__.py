"""Run dbt: the filter's rules, and the lineage marts."""
