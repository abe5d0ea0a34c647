"""Two dbt projects: the filter rules, and the marts that answer questions on lineage."""
