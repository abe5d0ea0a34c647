models:
  - name: block_list_rule
    description: One row per record that holds a word or phrase from `filter.block_list`, on any side.

unit_tests:
  - name: terms_are_whole_words_and_plain_text
    model: block_list_rule
    given:
      - input: source('input', 'settings')
        format: sql
        rows: select ['ass', 'c++', 'top secret', '密码', ''] as block_list
      - input: ref('stg_feedback')
        rows:
          - {id: inside, prompt: a classic in c}
          - {id: word, rejected: "You ASS!"}
          - {id: symbols, chosen: use c++ here}
          - {id: phrase, prompt: "top  secret"}
          - {id: unspaced, prompt: 我的密码是}
    expect:
      rows:
        - {id: word}
        - {id: symbols}
        - {id: phrase}
        - {id: unspaced}
