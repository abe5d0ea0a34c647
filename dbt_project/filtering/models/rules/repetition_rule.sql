with replies as (
    -- A character of an unspaced script counts as a word.
    select id, regexp_extract_all(lower(chosen), '[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\p{Latin}\pN]+|\pL+') as words
    from {{ ref('stg_feedback') }}
    where is_endorsed and kind <> 'episode'  -- an agent rightly repeats its commands
),

phrases as (
    select id, list_unique([hash(p) for p in list_zip(words, words[2:], words[3:], true)]) as different, len(words) - 2 as total
    from replies
    where len(words) >= 30
)

select id, 'repetitive_reply' as reason
from phrases
cross join {{ source('input', 'settings') }}
where 1 - different / total > max_repetition
