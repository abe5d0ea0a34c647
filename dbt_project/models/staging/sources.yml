sources:
  - name: input
    tables:
      - name: raw
        description: The current version of `raw`, with each row's normalized opening prompt.
        config:
          meta:
            dagster:
              asset_key: [raw]
      - name: settings
        description: >
          One row holding `seed` and the `[filter]` table. Settings arrive as data and not as dbt
          variables, so they are never rendered as Jinja or SQL.
        config:
          meta:
            dagster:
              asset_key: [raw]
