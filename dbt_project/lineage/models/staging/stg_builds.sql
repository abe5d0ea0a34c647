select
    number as build,
    topic as asset,
    "at" as built_at,
    entry ->> 'version' as version,
    entry ->> 'shelf' as shelf,
    entry ->> '$.recipe.code' as code_version,
    entry ->> 'mlflow_run_id' as mlflow_run_id,
    (entry ->> 'seconds')::double as seconds,
    (entry ->> '$.ancestors.raw')::bigint as raw_build,
    (entry ->> '$.counts.rows_in')::bigint as rows_in,
    (entry ->> '$.counts.rows')::bigint as "rows",
    entry
from {{ source('input', 'ledger') }}
where kind = 'build'
