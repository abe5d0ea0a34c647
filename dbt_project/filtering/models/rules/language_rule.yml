models:
  - name: language_rule
    description: One row per record that is known to be in a language outside `filter.languages`.

unit_tests:
  - name: an_unknown_language_is_kept
    model: language_rule
    given:
      - input: source('input', 'settings')
        format: sql
        rows: select ['en', 'de'] as languages
      - input: ref('stg_feedback')
        rows:
          - {id: german, language: de}
          - {id: french, language: fr}
          - {id: unknown}
    expect:
      rows:
        - {id: french}
