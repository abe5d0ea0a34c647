"""The settings of running unattended, and what only the user can tell an auditor."""

from typing import Annotated, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, model_validator

from headwater.settings.table import Private, Table


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


class Schedule(Table):
    """What Dagster's daemon does by itself, as under `headwater ui`."""

    cron: str | None = None
    """When to retrain, such as `0 3 * * 1` for Mondays at three. Unset: on no schedule."""
    timezone: str = "UTC"
    """The schedule's time zone, such as `Europe/Berlin`."""
    new_files: bool = True
    """Retrain when a source's files are new or changed, once the project has run."""
    settle_seconds: Annotated[float, Field(ge=0)] = 30.0
    """A file counts as complete once it has been left alone this long."""
    erase: bool = False
    """Complete erasure requests, and erase expired rows. Otherwise both only start a retraining."""

    @model_validator(mode="after")
    def _is_a_schedule(self) -> Self:
        if self.cron is not None and not (self.cron.startswith("@") or len(self.cron.split()) == 5):
            raise ValueError('cron has five fields, such as "0 3 * * 1" for Mondays at three')
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('timezone is a name such as "Europe/Berlin"') from None
        return self


class Notify(Table):
    """Where failures, held releases, near deadlines and expired rows are announced."""

    webhook: Private[str | None] = None
    """A URL that is sent JSON. `HEADWATER_WEBHOOK` overrides it, and keeps it out of this file."""
    deadline_days: Annotated[int, Field(ge=0)] = 7
    """Announce an erasure request daily, from this many days before it is due."""

    @model_validator(mode="after")
    def _has_a_url(self) -> Self:
        if self.webhook is not None and not is_web_address(self.webhook):
            raise ValueError("webhook starts with http:// or https:// and names a host")
        return self


class Declarations(Table):
    """Your own statements, for model cards and the audit pack. A gap reads "not declared"."""

    controller: str = ""
    """The organization that is responsible and provides the models, with its contact details."""
    data_protection_officer: str = ""
    """How to reach them."""
    purposes: str = ""
    """Why the data is processed."""
    data_subjects: str = ""
    """The kinds of people whose data it is."""
    data_categories: str = ""
    """The kinds of personal data."""
    recipients: str = ""
    """Who is given the data or the models."""
    recipients_told: str = ""
    """How they are told of an erasure."""
    transfers: str = ""
    """Transfers to other countries, and their safeguards."""
    security_measures: str = ""
    """Yours, beyond what Headwater does."""
    legitimate_interest: str = ""
    """Where the assessment of interest, necessity and balance is kept."""
    threat_model: str = ""
    """Who can query the models or obtain their weights."""
    intended_use: str = ""
    """What the models are for."""
    limitations: str = ""
    """What they should not be used for."""
    model_licence: str = ""
    """The licence under which you offer them."""
    market_date: str = ""
    """When they were placed on the market."""
    languages: str = ""
    """The languages of the data."""
    assumptions: str = ""
    """What the data is taken to represent, and its known gaps."""
    bias_examination: str = ""
    """How the data was examined for bias, beyond Headwater's checks."""
    copyright_policy: str = ""
    """Where your copyright policy is published."""
    mining_opt_outs: str = ""
    """How reservations against text and data mining are honoured."""
    illegal_content: str = ""
    """How illegal content is kept out."""
