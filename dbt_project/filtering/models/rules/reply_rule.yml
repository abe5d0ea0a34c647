models:
  - name: reply_rule
    description: One row per record that was deleted, or whose replies are empty or the same.

unit_tests:
  - name: only_a_pair_needs_two_replies
    model: reply_rule
    given:
      - input: ref('stg_feedback')
        rows:
          - {id: sound, kind: pair, chosen: a, rejected: b}
          - {id: thumb, kind: rating, chosen: a, rejected: ""}
          - {id: blank, kind: pair, chosen: a, rejected: " "}
          - {id: same, kind: pair, chosen: a, rejected: a, has_identical_sides: true}
          - {id: gone, kind: pair, chosen: a, rejected: b, is_deleted: true}
    expect:
      rows:
        - {id: blank, reason: empty_reply}
        - {id: same, reason: identical_replies}
        - {id: gone, reason: deleted_in_source}
