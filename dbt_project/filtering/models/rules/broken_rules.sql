{% set rules = ['reply_rule', 'length_rule', 'repetition_rule', 'language_rule', 'block_list_rule', 'project_rules'] %}

with findings as (
    {% for rule in rules %}
    select id, reason, {{ loop.index }} as precedence from {{ ref(rule) }}
    {{ 'union all' if not loop.last }}
    {% endfor %}
)

select id, first(reason order by precedence, reason) as reason
from findings
semi join {{ ref('stg_feedback') }} using (id)
group by id
