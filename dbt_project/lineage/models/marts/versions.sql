select
    build,
    asset,
    version,
    built_at,
    build in (select build from {{ ref('stg_current') }}) as is_current,
    rows_in,
    "rows",
    seconds,
    code_version,
    mlflow_run_id
from {{ ref('stg_builds') }}
order by build
