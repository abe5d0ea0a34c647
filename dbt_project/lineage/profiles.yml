lineage:
  target: scratch
  outputs:
    scratch:
      type: duckdb
      path: scratch.duckdb  # each build has its own
      threads: 1
