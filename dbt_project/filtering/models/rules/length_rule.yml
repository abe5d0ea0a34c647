models:
  - name: length_rule
    description: One row per record whose prompt is too long, or whose preferred reply is too short.

unit_tests:
  - name: limits_are_inclusive_and_a_rejected_reply_may_be_short
    model: length_rule
    given:
      - input: source('input', 'settings')
        rows:
          - {max_prompt_chars: 3, min_reply_chars: 2}
      - input: ref('stg_feedback')
        rows:
          - {id: fits, prompt: abc, chosen: ab, rejected: a, is_endorsed: true}
          - {id: prompt, prompt: abcd}
          - {id: curt, chosen: a, is_endorsed: true}
          - {id: thumbs_down, chosen: a, is_endorsed: false}
    expect:
      rows:
        - {id: prompt, reason: overlong_prompt}
        - {id: curt, reason: short_reply}
