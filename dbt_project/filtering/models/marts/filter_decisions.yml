models:
  - name: filter_decisions
    description: One row per record that does not pass, with the reason.
    columns:
      - name: id
        data_tests:
          - unique:
              name: one_decision_per_row
      - name: reason
        data_tests:
          - not_null:
              name: has_a_reason
