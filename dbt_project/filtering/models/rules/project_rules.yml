models:
  - name: project_rules
    description: One row per record and SQL file in the project's `rules/` folder that selects it.
