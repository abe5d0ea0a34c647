models:
  - name: stg_feedback
    description: One row per record, as plain text. Every rule selects from this.
    columns:
      - name: id
        data_tests:
          - unique:
              name: one_row_per_record
