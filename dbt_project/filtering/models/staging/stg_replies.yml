models:
  - name: stg_replies
    description: >
      One row per reply of a chat, with its `turn`, and one per record of any other kind. An
      episode has no text here, since an agent rightly repeats its commands.
