{% set rules = ['reply_rule', 'quality_rule', 'length_rule', 'language_rule', 'block_list_rule', 'project_rules'] %}

with findings as (
    {% for rule in rules %}
    select id, reason, {{ loop.index }} as precedence from {{ ref(rule) }}
    union all
    {% endfor %}
    select id, reason, 0 as precedence from {{ source('input', 'outline') }} where reason is not null
)

select id, first(reason order by precedence, reason) as reason
from findings
semi join {{ source('input', 'outline') }} using (id)
group by id
