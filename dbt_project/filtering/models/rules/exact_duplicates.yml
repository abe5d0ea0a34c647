models:
  - name: exact_duplicates
    description: >
      One row per record that repeats another: the same people, conversation and label. Another
      person's label, or the opposite label, is a vote and not a duplicate.
    columns:
      - name: survivor
        data_tests:
          - not_null:
              name: has_a_survivor

unit_tests:
  - name: the_oldest_sound_copy_survives
    model: exact_duplicates
    given:
      - input: ref('stg_feedback')
        rows:
          - {id: newer, source: s, copy_key: k, time: "2026-02-01"}
          - {id: older, source: s, copy_key: k, time: "2026-01-01"}
          - {id: undated, source: s, copy_key: k}
          - {id: faulty, source: s, copy_key: k, time: "2025-01-01"}
          - {id: other, source: s, copy_key: j}
      - input: ref('broken_rules')
        rows:
          - {id: faulty}
    expect:
      rows:
        - {id: newer, survivor: older}
        - {id: undated, survivor: older}
