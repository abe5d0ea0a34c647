with judged as (
    select
        id,
        case
            when has_blank_reply then 'empty_reply'
            when has_identical_sides then 'identical_replies'
            when longest_reply_chars > max_reply_chars then 'overlong_reply'
        end as reason
    from {{ ref('stg_feedback') }}
    cross join {{ source('input', 'settings') }}
)

select id, reason from judged
where reason is not null
