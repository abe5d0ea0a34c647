select
    verdicts.asset,
    builds.version,
    verdicts.build in (select build from {{ ref('stg_current') }}) as is_current,
    verdicts."check",
    case when passed then 'passed' when blocking then 'failed' else 'warning' end as result,
    verdicts.finding,
    verdicts.checked_at
from {{ ref('stg_verdicts') }} as verdicts
inner join {{ ref('stg_builds') }} as builds using (build)
where verdicts."check" is not null
qualify verdicts.review = max(verdicts.review) over (partition by verdicts.build)
order by verdicts.build, verdicts."check"
