{{ config(materialized='view', meta={'dagster': {'group': 'data'}}) }}

with kept as (
    select id, if(split_position < test_share, 'test', 'train') as split
    from {{ ref('stg_feedback') }}
    cross join {{ source('input', 'settings') }}
    anti join {{ ref('filter_decisions') }} using (id)
)

select records.* exclude (split), kept.split
from {{ source('input', 'raw') }} as records
inner join kept using (id)
