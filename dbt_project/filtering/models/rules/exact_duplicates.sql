with sound as (
    select id, source, time, copy_key from {{ source('input', 'outline') }}
    anti join {{ ref('broken_rules') }} using (id)
),

copies as (
    select
        id,
        -- The oldest survives, so a later copy does not change the id that people have noted.
        first_value(id) over (partition by copy_key order by time nulls last, source, id) as survivor
    from sound
)

select id, survivor from copies
where id <> survivor
