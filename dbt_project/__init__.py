"""Two dbt projects: the filter rules, and the marts that answer questions about lineage."""
