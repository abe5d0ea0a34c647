select id, min(reason) as reason from {{ ref('poor_replies') }}
where spoils_row
group by id
