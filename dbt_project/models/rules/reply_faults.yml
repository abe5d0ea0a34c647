models:
  - name: reply_faults
    description: One row per record whose reply is empty, the same on both sides, or too long.
    columns:
      - name: id
        data_tests:
          - unique:
              name: one_fault_per_row
