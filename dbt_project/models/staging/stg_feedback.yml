models:
  - name: stg_feedback
    description: One row per record, with the measurements that the rules need and none of its text.
    columns:
      - name: split_position
        data_tests:
          - not_null:
              name: has_a_split_position
