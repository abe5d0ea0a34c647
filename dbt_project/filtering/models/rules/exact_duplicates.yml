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
      - input: source('input', 'outline')
        format: sql
        rows: >
          select *, 's' as source from (values
            ('newer', 'k', date '2026-02-01'),
            ('older', 'k', date '2026-01-01'),
            ('undated', 'k', null),
            ('faulty', 'k', date '2025-01-01'),
            ('other', 'j', null)
          ) as records (id, copy_key, time)
      - input: ref('broken_rules')
        rows:
          - {id: faulty}
    expect:
      rows:
        - {id: newer, survivor: older}
        - {id: undated, survivor: older}
