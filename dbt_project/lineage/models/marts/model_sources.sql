with counted as (
    select build, source, count(distinct id) as "rows"
    from {{ source('input', 'learned') }}
    group by all
)

select
    builds.asset,
    builds.version,
    models.name,
    models.registry_version,
    models.is_champion,
    counted.source,
    counted."rows",
    {% for term in ['licence', 'legal_basis', 'purpose'] %}
    coalesce(terms.{{ term }}, 'not declared') as {{ term }},
    {% endfor %}
    terms.retention_days
from counted
inner join {{ ref('stg_builds') }} as builds using (build)
inner join {{ ref('models') }} as models on builds.version = models.version
-- The terms as they stood when the model's rows were read.
asof left join {{ ref('stg_terms') }} as terms
    on counted.source = terms.source and builds.raw_build >= terms.raw_build
order by builds.build, counted.source
