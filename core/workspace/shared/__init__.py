"""A project that is kept in PostgreSQL and an S3 bucket, for a team or a cluster."""
