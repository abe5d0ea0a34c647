sources:
  - name: input
    config:
      meta:
        dagster:
          asset_key: [raw]
    tables:
      - name: raw
        description: >
          The records of `raw` that no earlier run has judged, as plain text, with their normalized
          opening prompts and their languages. A project with custom rules gets every record.
      - name: outline
        description: >
          Every record without its text: the hash of `seed` and its opening prompt, and any rule
          that an earlier run found it to break.
      - name: settings
        description: >
          One row holding the `[filter]` table. Settings arrive as data and not as dbt
          variables, so they are never rendered as Jinja or SQL.
