{{ config(materialized='view') }}

with chats as (
    select id, label, unnest(a) as message, generate_subscripts(a, 1) - 1 as turn
    from {{ source('input', 'raw') }}
    where kind = 'chat'
)

select
    id,
    turn,
    message.content as reply,
    length(message.content) as chars,
    coalesce(message.score, label, 1) >= 0.5 as is_endorsed
from chats
where message.role = 'assistant' and message.weight is distinct from 0

union all

-- Any other row stands or falls whole, by its preferred side and its longest reply.
select id, null, if(kind = 'episode', '', chosen), longest_reply_chars, is_endorsed
from {{ ref('stg_feedback') }}
where kind <> 'chat'
