name: headwater
profile: headwater
version: "1.0.0"

flags:
  send_anonymous_usage_stats: false

models:
  headwater:
    +materialized: table
    +meta:
      dagster:
        group: filter_rules

data_tests:
  # Tests only warn, so that dbt finishes the build. Headwater then stores their results with the
  # version, and blocks on any failure.
  +severity: warn
