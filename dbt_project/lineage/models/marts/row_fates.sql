{% set stages = ['filtered', 'minimized', 'unlearned', 'relabelled'] %}

with decisions as (
    select * from {{ source('input', 'decisions') }}
),

stopped as (
    select * from decisions
    where asset in (select unnest({{ stages }})) and action <> 'changed'
    qualify row_number() over (partition by id order by list_position({{ stages }}, asset)) = 1
),

changed as (
    select id, list(distinct reason order by reason) as changes
    from decisions
    where action = 'changed'
    group by id
),

-- For a row that no model trained on, prefer the reason of a model that accepts its kind of row.
passed_over as (
    select
        id,
        arg_min(asset, (reason = 'not_for_this_recipe', asset)) as asset,
        arg_min(reason, (reason = 'not_for_this_recipe', asset)) as reason
    from decisions
    where asset <> 'raw' and asset not in (select unnest({{ stages }})) and action = 'dropped'
    group by id
),

trained as (
    select id, list(distinct asset order by asset) as trained
    from {{ ref('model_rows') }}
    where via = 'trained' and version in (select version from {{ ref('versions') }} where is_current)
    group by id
)

select
    rows_read.id,
    rows_read.source,
    rows_read.file,
    rows_read.line,
    case
        when stopped.id is not null then stopped.action
        when trained.id is not null then 'trained'
        when passed_over.reason = 'held_out' then 'held_out'
        when passed_over.id is not null then 'unused'
        else 'waiting'
    end as fate,
    coalesce(stopped.asset, if(trained.id is null, passed_over.asset, null)) as stage,
    coalesce(stopped.reason, if(trained.id is null, passed_over.reason, null)) as reason,
    stopped."into" as merged_into,
    coalesce(changed.changes, []) as changes,
    coalesce(trained.trained, []) as trained
from {{ source('input', 'rows_read') }} as rows_read
left join stopped using (id)
left join changed using (id)
left join passed_over using (id)
left join trained using (id)

union all by name

select source, file, line, 'set_aside' as fate, asset as stage, reason
from decisions
where asset = 'raw' and reason <> 'suppressed'

union all by name

select id, source, file, line, 'erased' as fate, 'raw' as stage, min(request) as reason
from {{ source('input', 'covered') }}
where
    request in (select request from {{ ref('erasures') }} where state in ('erasing', 'erased'))
    and id not in (select id from {{ source('input', 'rows_read') }})
group by id, source, file, line
