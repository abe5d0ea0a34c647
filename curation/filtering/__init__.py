"""The filters that compare rows with one another, and the texts that the dbt rules read."""
