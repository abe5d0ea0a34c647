with counted as (
    select * from {{ ref('stg_builds') }}
    where rows_in is not null and build in (select build from {{ ref('stg_current') }})
)

select asset, version, 'kept' as action, null as reason, "rows" from counted
{% for action in ['dropped', 'changed'] %}
union all
select asset, version, '{{ action }}', reasons.key, reasons.value::bigint
from counted, json_each(counted.entry, '$.counts.{{ action }}') as reasons
{% endfor %}
order by asset, action desc, "rows" desc
