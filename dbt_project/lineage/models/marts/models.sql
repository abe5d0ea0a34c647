with registered as (
    select distinct name, candidate as registry_version, candidate_version as version
    from {{ ref('releases') }}
),

aliases as (
    select * from {{ ref('releases') }}
    qualify entry = max(entry) over (partition by name)
)

select
    builds.asset,
    builds.version,
    registered.name,
    registered.registry_version,
    coalesce(aliases.champion = registered.registry_version, false) as is_champion,
    coalesce(aliases.candidate = registered.registry_version, false) as is_candidate,
    checkpoints.erasure_status,
    checkpoints.is_stored,
    builds.built_at,
    builds.entry ->> '$.details.base' as base_model,
    (builds.entry ->> '$.metrics.tokens')::double::bigint as tokens
from {{ source('input', 'checkpoints') }} as checkpoints
inner join {{ ref('stg_builds') }} as builds using (build)
left join registered on builds.version = registered.version
left join aliases on registered.name = aliases.name
order by builds.build
