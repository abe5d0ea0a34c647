{# Whether a text has nothing but spaces and invisible characters. #}
{% macro is_blank(text) -%}
    not regexp_matches({{ text }}, '[^\pZ\p{Cc}\p{Cf}]')
{%- endmacro %}

{# The length, in characters, of the longest assistant message. #}
{% macro longest_reply(side) -%}
    coalesce(list_max([length(m.content) for m in {{ side }} if m.role = 'assistant']), 0)
{%- endmacro %}

{# The messages with each run of whitespace collapsed, for comparing two replies. #}
{% macro squeezed(side) -%}
    [[m.role, regexp_replace(m.content, '\s+', ' ', 'g'), m.tool_calls] for m in {{ side }}]
{%- endmacro %}
