"""Where the work is done, and where its results are kept. None of this changes a version."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from headwater.settings.table import Count, Table


class Compute(Table):
    """Where the work runs, and how it is divided."""

    workers: Count | None = None
    """Processes that work on chunks of rows at once. Unset: one for each core, up to eight."""
    piece_rows: Annotated[int, Field(ge=2)] = 5000
    """Rows in a chunk. A change to a row repeats the work of its chunk alone."""
    ray: Annotated[str, Field(pattern=r"^[\w.-]+:\d{1,5}$")] | None = None
    """The `HOST:PORT` of a Ray cluster's head, to run the per-row stages and the shards there."""
    model_cpus: Count = 1
    """CPU cores that Ray reserves for each task that holds a model."""
    model_gpus: Annotated[float, Field(ge=0)] = 0
    """GPUs that Ray reserves for each task that holds a model."""
    replicas: Count = 1
    """Processes that train the policy data-parallel, through torchrun. Each takes a GPU, if any."""


class Storage(Table):
    """Keeps the project on servers, where a team can share it."""

    database: Annotated[str, Field(pattern=r"^postgres(ql)?://")]
    """A PostgreSQL database for this project alone: `postgresql://USER@HOST/NAME`."""
    bucket: Annotated[str, Field(pattern=r"^s3://[a-z0-9][a-z0-9.-]+(/[\w.-]+)*/?$")]
    """Where the store and MLflow's artifacts go: `s3://BUCKET/PREFIX`."""
    endpoint: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """The URL of an S3-compatible server. Unset: Amazon S3."""

    @field_validator("database")
    @classmethod
    def _has_no_password(cls, url: str) -> str:
        if urlsplit(url).password or "password=" in url:
            raise ValueError("a password would be logged here. Put it in PGPASSWORD or ~/.pgpass")
        return url
