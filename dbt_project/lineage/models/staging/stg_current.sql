-- An asset's current version is that of its latest check run with no blocking failure.
with passed as (
    select review, asset, build
    from {{ ref('stg_verdicts') }}
    group by all
    having not coalesce(bool_or(blocking and not passed), false)
)

select asset, arg_max(build, review) as build
from passed
group by asset
