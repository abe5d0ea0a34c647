models:
  - name: poor_replies
    description: >
      One row per reply that is too long, or that is endorsed and keeps repeating its phrases over
      30 words or more. It `spoils_row` if the row has no better reply. Otherwise it stays as context.

unit_tests:
  - name: each_reply_is_judged_alone_and_a_loop_counts_only_if_endorsed
    model: poor_replies
    given:
      - input: source('input', 'settings')
        rows:
          - {max_repetition: 0.7, max_reply_chars: 5}
      - input: ref('stg_replies')
        rows:
          - id: loop
            is_endorsed: true
            reply: &loop a b a b a b a b a b a b a b a b a b a b a b a b a b a b a b
          - {id: chinese, is_endorsed: true, reply: 好的好的好的好的好的好的好的好的好的好的好的好的好的好的好的}
          - {id: thumbs_down, is_endorsed: false, reply: *loop}
          - {id: varied, is_endorsed: true, reply: a b c d e f g h i j k l m n o p q r s t u v w x y z a b c d}
          - {id: fits, chars: 5, reply: fine}
          - {id: chat, turn: 1, chars: 6, reply: longer}
          - {id: chat, turn: 3, chars: 4, reply: fine}
    expect:
      rows:
        - {id: loop, reason: repetitive_reply, spoils_row: true}
        - {id: chinese, reason: repetitive_reply, spoils_row: true}
        - {id: chat, reason: overlong_reply, spoils_row: false}
