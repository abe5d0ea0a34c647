models:
  - name: repetition_rule
    description: One row per record whose preferred reply, of 30 words or more, keeps repeating its phrases.

unit_tests:
  - name: a_loop_counts_only_in_the_preferred_reply
    model: repetition_rule
    given:
      - input: source('input', 'settings')
        rows:
          - {max_repetition: 0.7}
      - input: ref('stg_feedback')
        rows:
          - id: loop
            kind: pair
            is_endorsed: true
            chosen: &loop a b a b a b a b a b a b a b a b a b a b a b a b a b a b a b
          - {id: chinese, kind: pair, is_endorsed: true, chosen: 好的好的好的好的好的好的好的好的好的好的好的好的好的好的好的}
          - {id: lesson, kind: pair, is_endorsed: true, chosen: fine, rejected: *loop}
          - {id: thumbs_down, kind: rating, is_endorsed: false, chosen: *loop}
          - id: varied
            kind: pair
            is_endorsed: true
            chosen: a b c d e f g h i j k l m n o p q r s t u v w x y z a b c d
    expect:
      rows:
        - {id: loop}
        - {id: chinese}
