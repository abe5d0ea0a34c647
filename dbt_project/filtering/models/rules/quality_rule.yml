models:
  - name: quality_rule
    description: One row per record whose every reply is overlong or repetitive.
