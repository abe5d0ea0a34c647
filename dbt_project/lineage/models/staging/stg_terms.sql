select
    builds.build as raw_build,
    declared.key as source,
    declared.value ->> 'licence' as licence,
    declared.value ->> 'legal_basis' as legal_basis,
    declared.value ->> 'purpose' as purpose,
    (declared.value ->> 'retention_days')::bigint as retention_days
from {{ ref('stg_builds') }} as builds, json_each(builds.entry, '$.recipe.parameters.sources') as declared
where builds.asset = 'raw'
