"""The filters that compare rows with one another, and what the dbt rules are given."""
