select
    id,
    source,
    kind,
    time,
    copy_key,
    {{ is_blank(reply_text('a')) }}
        or (kind = 'pair' and {{ is_blank(reply_text('b')) }}) as has_blank_reply,
    kind = 'pair' and {{ squeezed('a') }} = {{ squeezed('b') }} as has_identical_sides,
    greatest({{ longest_reply('a') }}, {{ longest_reply('b') }}) as longest_reply_chars,
    -- A place in [0, 1) that depends on the seed and the opening prompt alone.
    ('0x' || left(sha256(seed || ':' || opening), 8))::ubigint / 2 ** 32 as split_position
from {{ source('input', 'raw') }}
cross join {{ source('input', 'settings') }}
