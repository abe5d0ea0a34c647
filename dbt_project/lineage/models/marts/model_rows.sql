select builds.asset, builds.version, learned.id, learned.source, learned.via
from {{ source('input', 'learned') }} as learned
inner join {{ ref('stg_builds') }} as builds using (build)
