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
  # dbt is asked to finish the build whatever its tests find. Headwater then blocks on any finding,
  # and the verdict can be stored with the version that it is about.
  +severity: warn
