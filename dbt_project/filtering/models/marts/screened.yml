models:
  - name: screened
    description: >
      One row per record that passes the rules and is not an exact duplicate, with its split. The
      conversation's opening prompt decides the split.
    data_tests:
      - one_value_per_group:
          name: no_prompt_on_both_sides
          arguments: {value: split, group: opening}
      - one_value_per_group:
          name: no_copy_is_left
          arguments: {value: id, group: copy_key}
