with words as (
    -- A character of an unspaced script counts as a word.
    select
        id,
        turn,
        chars,
        regexp_extract_all(lower(if(is_endorsed, reply, '')), '[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\p{Latin}\pN]+|\pL+') as words
    from {{ ref('stg_replies') }}
),

judged as (
    select
        id,
        turn,
        case
            when chars > max_reply_chars then 'overlong_reply'
            when len(words) < 30 then null
            when 1 - list_unique([hash(p) for p in list_zip(words, words[2:], words[3:], true)]) / (len(words) - 2) > max_repetition
                then 'repetitive_reply'
        end as reason
    from words
    cross join {{ source('input', 'settings') }}
)

select id, turn, reason, count(reason) over (partition by id) = count(*) over (partition by id) as spoils_row
from judged
qualify reason is not null
