headwater:
  target: scratch
  outputs:
    scratch:
      type: duckdb
      path: scratch.duckdb  # each run has its own, in a scratch folder inside the store
      threads: 1
      settings:
        memory_limit: 1GB  # beyond this it spills, beside the database
        preserve_insertion_order: false
