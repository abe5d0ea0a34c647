select
    number as entry,
    "at" as decided_at,
    topic as asset,
    ledger.entry ->> '$.candidate.name' as name,
    (ledger.entry ->> '$.candidate.registry_version')::bigint as candidate,
    ledger.entry ->> '$.candidate.version' as candidate_version,
    (ledger.entry ->> '$.champion.registry_version')::bigint as champion,
    ledger.entry ->> 'outcome' as outcome,
    ledger.entry ->> 'reason' as reason,
    ledger.entry ->> 'actor' as actor
from {{ source('input', 'ledger') }} as ledger
where kind = 'release'
order by number
