sources:
  - name: input
    tables:
      - name: ledger
        description: Each ledger entry as JSON, without the keyed hashes that say whom a request is about.
      - name: today
        description: One row, with the day on which deadlines are judged.
      - name: rows_read
        description: The index of the current `raw`.
      - name: decisions
        description: The decisions of every asset's current build.
      - name: checkpoints
        description: Every model that is current or was registered, with its erasure status.
      - name: learned
        description: The rows that influenced each of those models, and how.
      - name: covered
        description: The rows under each request.
