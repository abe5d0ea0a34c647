select
    id,
    opening,
    copy_key,
    -- A place in [0, 1) that depends on the seed and the opening prompt alone.
    if(('0x' || left(opening, 8))::ubigint / 2 ** 32 < test_share, 'test', 'train')
        as split
from {{ source('input', 'outline') }}
cross join {{ source('input', 'settings') }}
anti join {{ ref('filter_decisions') }} using (id)
