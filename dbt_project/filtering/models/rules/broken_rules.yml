models:
  - name: broken_rules
    description: One row per record that breaks a rule, with the first rule that it breaks.
