headwater:
  target: scratch
  outputs:
    scratch:
      type: duckdb
      path: feedback.duckdb  # each run has its own, in a scratch folder inside the store
      threads: 1
