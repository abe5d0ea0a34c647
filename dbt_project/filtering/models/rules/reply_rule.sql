with judged as (
    select
        id,
        case
            when is_deleted then 'deleted_in_source'
            when {{ is_blank('chosen') }} then 'empty_reply'
            when kind = 'pair' and {{ is_blank('rejected') }} then 'empty_reply'
            when has_identical_sides then 'identical_replies'
        end as reason
    from {{ ref('stg_feedback') }}
)

select id, reason from judged
where reason is not null
