with requests as (
    select
        topic as request,
        entry ->> 'action' as action,
        entry ->> 'target' as target,
        entry ->> 'state' as state,
        (entry ->> 'received')::date as received,
        if((entry ->> 'action') = 'erase', (entry ->> 'deadline')::date, null) as deadline,
        -- A completed request is recorded again when its source is renamed.
        if(
            (entry ->> 'state') = 'erased',
            min("at") over (partition by topic, entry ->> 'receipt')::date,
            null
        ) as completed,
        if((entry ->> 'state') in ('erasing', 'erased'), coalesce(entry ->> 'method', 'retrain'), null) as method,
        entry ->> 'receipt' as receipt,
        entry ->> 'reference' as reference,
        first_value(entry ->> 'actor') over (partition by topic order by number) as opened_by,
        if((entry ->> 'state') = 'open', null, entry ->> 'actor') as closed_by
    from {{ source('input', 'ledger') }}
    where kind = 'request'
    qualify number = max(number) over (partition by topic)
)

select
    requests.*,
    (select count(*) from {{ source('input', 'covered') }} as covered where covered.request = requests.request)
        as "rows",
    (
        select count(distinct learned.build)
        from {{ source('input', 'covered') }} as covered
        inner join {{ source('input', 'learned') }} as learned using (id)
        where covered.request = requests.request
    ) as models,
    if(state in ('open', 'erasing'), deadline - as_of, null) as days_left,
    if(state = 'cancelled', null, coalesce(completed, as_of) > deadline) as is_late
from requests
cross join {{ source('input', 'today') }}
order by received, request
