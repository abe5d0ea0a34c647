select id, 'other_language' as reason
from {{ ref('stg_feedback') }}
cross join {{ source('input', 'settings') }}
where len(languages) > 0 and not list_contains(languages, language)
