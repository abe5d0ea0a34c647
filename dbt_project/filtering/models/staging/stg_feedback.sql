{{ config(materialized='view') }}

select
    id,
    source,
    kind,
    label,
    time,
    segment,
    model_a,
    model_b,
    kept,
    copy_key,
    coalesce(deleted, false) as is_deleted,
    language,
    opening,
    system,
    prompt,
    chosen,
    rejected,
    -- A poor reply that was labelled as poor is a useful example, so quality rules skip it.
    case kind when 'pair' then label <> 0.5 else coalesce(label >= 0.5, true) end
        as is_endorsed,
    kind = 'pair' and {{ squeezed('a') }} = {{ squeezed('b') }} as has_identical_sides,
    greatest({{ longest_reply('a') }}, {{ longest_reply('b') }}) as longest_reply_chars
from {{ source('input', 'raw') }}
