"""The settings that join a project to a team's own MLflow server and model server."""

from pathlib import PurePath
from urllib.parse import urlsplit

from pydantic import field_validator

from headwater.settings.operations import WebAddress
from headwater.settings.table import Private, Table


class Tracking(Table):
    """Uses [your MLflow server](mlflow.md) in place of the project's own database."""

    uri: WebAddress
    """The server's URL. MLflow's own variables, such as `MLFLOW_TRACKING_TOKEN`, sign you in."""

    @field_validator("uri")
    @classmethod
    def _has_no_password(cls, uri: str) -> str:
        if "@" in urlsplit(uri).netloc:
            raise ValueError(
                "a password would be logged here. Put it in MLFLOW_TRACKING_USERNAME and"
                " MLFLOW_TRACKING_PASSWORD"
            )
        return uri.rstrip("/")


class DeploymentSettings(Table):
    """Keeps [a folder that holds the champion policy](serving.md#keep-a-server-up-to-date)."""

    path: str = "deployment/champion"
    """Where a server loads the model from. It is a link, to a hidden folder beside it."""
    webhook: Private[WebAddress | None] = None
    """A URL that is told of each change, as `notify.webhook` is, so that the server can reload."""

    @field_validator("path")
    @classmethod
    def _has_a_name(cls, path: str) -> str:
        if PurePath(path).name in ("", "..", "~"):
            raise ValueError('path must end in a name, as "deployment/champion" does')
        return path
