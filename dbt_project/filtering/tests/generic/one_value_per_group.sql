{% test one_value_per_group(model, value, group) %}

select count(*) as members
from {{ model }}
group by {{ group }}
having count(distinct {{ value }}) > 1

{% endtest %}
