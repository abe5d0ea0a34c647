headwater:
  target: scratch
  outputs:
    scratch:
      type: duckdb
      path: scratch.duckdb  # each run has its own, in a scratch folder inside the store
      threads: 1
