name: lineage
profile: lineage
version: "1.0.0"

flags:
  send_anonymous_usage_stats: false

models:
  lineage:
    staging:
      +materialized: view
    marts:
      +materialized: table
