"""Feedback that is not on this machine: on the Hub, in a bucket, in a database or in MLflow."""
