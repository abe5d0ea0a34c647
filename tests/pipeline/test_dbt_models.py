from headwater.assets.adapter.dbt_models import bare_models, described_models
from headwater.assets.sql.dbt import manifest


def test_a_run_sees_the_graph_that_dagster_dbt_draws():
    bare, described = (
        {spec.key: {dep.asset_key for dep in spec.deps} for spec in models(manifest())}
        for models in (bare_models, described_models)
    )
    assert bare == described
    assert len(bare) > 5
