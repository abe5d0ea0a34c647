"""Headwater: from raw feedback on a language model to a registered model."""

import os

__version__ = "0.1.0"

# Set before any dependency is imported, and inherited by every child process.
os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    DO_NOT_TRACK="1",
    FLWR_TELEMETRY_ENABLED="0",
    GX_ANALYTICS_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    RAY_USAGE_STATS_ENABLED="0",
)
# transformers would download kernels, which are code, for some architectures.
os.environ.setdefault("USE_HUB_KERNELS", "0")
# MLflow would draw a bar for every small file that it copies.
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
