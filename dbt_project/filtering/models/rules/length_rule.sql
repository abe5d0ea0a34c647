with judged as (
    select
        id,
        case
            when length(prompt) > max_prompt_chars then 'overlong_prompt'
            when is_endorsed and length(chosen) < min_reply_chars then 'short_reply'
        end as reason
    from {{ ref('stg_feedback') }}
    cross join {{ source('input', 'settings') }}
)

select id, reason from judged
where reason is not null
