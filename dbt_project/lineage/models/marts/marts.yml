models:
  - name: row_fates
    description: What became of each row, in the current versions.
    columns:
      - name: id
        data_tests: [unique]
  - name: funnel
    description: The rows that each current version kept, dropped and changed, by reason.
  - name: models
    description: Each checkpoint that is current or was registered, its aliases and erasure status.
  - name: model_sources
    description: The sources that each model learned from, and their declared terms.
  - name: model_rows
    description: The rows that influenced each model, and in which way.
  - name: erasures
    description: Each request, its deadline, and whether it is or was late.
    columns:
      - name: request
        data_tests: [unique]
  - name: releases
    description: Each decision of the gate, each override and each rollback.
  - name: check_results
    description: The latest result of each check on each version.
  - name: versions
    description: Each build of each asset.
