select
    ledger.number as review,
    ledger.topic as asset,
    ledger."at" as checked_at,
    (ledger.entry ->> 'build')::bigint as build,
    verdict.value ->> 'check' as "check",
    (verdict.value ->> 'passed')::boolean as passed,
    (verdict.value ->> 'blocking')::boolean as blocking,
    verdict.value ->> 'message' as finding
from {{ source('input', 'ledger') }} as ledger
left join json_each(ledger.entry, '$.verdicts') as verdict on true
where ledger.kind = 'review'
