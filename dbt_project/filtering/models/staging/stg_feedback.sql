{{ config(materialized='view') }}

select
    id,
    records.source,
    records.kind,
    records.label,
    records.time,
    records.segment,
    records.model_a,
    records.model_b,
    records.copy_key,
    coalesce(records.deleted, false) as is_deleted,
    texts.language,
    texts.opening,
    texts.system,
    texts.prompt,
    texts.chosen,
    texts.rejected,
    -- A poor reply that was marked as poor is a lesson, so rules on quality leave it alone.
    case records.kind when 'pair' then records.label <> 0.5 else coalesce(records.label >= 0.5, true) end
        as is_endorsed,
    records.kind = 'pair' and {{ squeezed('a') }} = {{ squeezed('b') }} as has_identical_sides,
    greatest({{ longest_reply('a') }}, {{ longest_reply('b') }}) as longest_reply_chars
from {{ source('input', 'raw') }} as records
inner join {{ source('input', 'texts') }} as texts using (id)
