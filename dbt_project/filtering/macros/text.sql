{# Nothing but spaces and invisible characters. #}
{% macro is_blank(text) -%}
    not regexp_matches({{ text }}, '[^\pZ\p{Cc}\p{Cf}]')
{%- endmacro %}

{% macro longest_reply(side) -%}
    coalesce(list_max([length(m.content) for m in {{ side }} if m.role = 'assistant']), 0)
{%- endmacro %}

{% macro squeezed(side) -%}
    [[m.role, regexp_replace(m.content, '\s+', ' ', 'g'), m.tool_calls] for m in {{ side }}]
{%- endmacro %}
