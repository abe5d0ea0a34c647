select id, 'dropped' as action, reason, null::varchar as "into"
from {{ ref('broken_rules') }}

union all

select id, 'merged' as action, 'exact_duplicate' as reason, survivor as "into"
from {{ ref('exact_duplicates') }}
