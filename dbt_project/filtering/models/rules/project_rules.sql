-- In a project with files in rules/, this is replaced by the union of those models.
select id, '' as reason from {{ ref('stg_feedback') }}
where false
