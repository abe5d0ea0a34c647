sources:
  - name: input
    config:
      meta:
        dagster:
          asset_key: [raw]
    tables:
      - name: raw
        description: The current version of `raw`.
      - name: texts
        description: Each record as plain text, with its normalized opening prompt and its language.
      - name: settings
        description: >
          One row holding `seed` and the `[filter]` table. Settings arrive as data and not as dbt
          variables, so they are never rendered as Jinja or SQL.
