{# A term must not touch a letter of a spaced script, so that "ass" is not found in "class". #}
{% set edge = '[^\\p{Latin}\\p{Greek}\\p{Cyrillic}\\pN]' %}

with terms as (
    select string_agg(replace(regexp_escape(trim(term)), '\ ', '\s+'), '|') as alternatives
    from (select unnest(block_list) as term from {{ source('input', 'settings') }})
    where trim(term) <> ''
)

select id, 'blocked_term' as reason
from {{ ref('stg_feedback') }}
cross join terms
where regexp_matches(
    concat_ws(' | ', system, prompt, chosen, rejected),
    '(?i)(^|{{ edge }})(' || alternatives || ')($|{{ edge }})'
)
