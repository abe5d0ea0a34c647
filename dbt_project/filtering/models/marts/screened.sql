select
    id,
    opening,
    copy_key,
    -- The hash as a number in [0, 1), which depends only on the seed and the opening prompt.
    if(
        test_share > 0 and floor(('0x' || left(opening, 8))::ubigint / 2 ** 32 / test_share) = fold,
        'test',
        'train'
    ) as split
from {{ source('input', 'outline') }}
cross join {{ source('input', 'settings') }}
anti join {{ ref('filter_decisions') }} using (id)
