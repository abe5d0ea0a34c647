"""The settings of schedules and notifications, and the user's statements for auditors."""

from typing import Annotated, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, model_validator

from headwater.settings.table import Private, Table


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _web_address(url: str) -> str:
    if not is_web_address(url):
        raise ValueError("it must start with http:// or https:// and name a host")
    return url


WebAddress = Annotated[str, AfterValidator(_web_address)]


class Schedule(Table):
    """What Dagster's daemon does by itself, as under `headwater ui`."""

    cron: str | None = None
    """When to retrain, in cron syntax: `0 3 * * 1` is Mondays at 03:00. Unset: no schedule."""
    timezone: str = "UTC"
    """The schedule's time zone, such as `Europe/Berlin`."""
    new_files: bool = True
    """Retrain when a source's files are new or changed, once the project has run."""
    settle_seconds: Annotated[float, Field(ge=0)] = 30.0
    """Seconds for which a source's file must be unchanged before it counts as complete."""
    erase: bool = False
    """Carry out erasure requests and erase expired rows. If false, both only start a retraining."""

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if self.cron is not None and not (self.cron.startswith("@") or len(self.cron.split()) == 5):
            raise ValueError('cron must have five fields, such as "0 3 * * 1" for Mondays at three')
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('timezone must be a name such as "Europe/Berlin"') from None
        return self


class Notify(Table):
    """Where failures, held releases, near deadlines and expired rows are announced."""

    webhook: Private[WebAddress | None] = None
    """The URL that notices are posted to, as JSON. `HEADWATER_WEBHOOK` overrides it privately."""
    deadline_days: Annotated[int, Field(ge=0)] = 7
    """Announce an erasure request daily, from this many days before it is due."""


class Declarations(Table):
    """Your own statements, for model cards and the audit pack. A gap reads "not declared"."""

    controller: str = ""
    """The organization that is responsible and provides the models, with its contact details."""
    data_protection_officer: str = ""
    """The contact details of your data protection officer."""
    purposes: str = ""
    """Why the data is processed."""
    data_subjects: str = ""
    """The kinds of people whose data it is."""
    data_categories: str = ""
    """The kinds of personal data that are processed."""
    recipients: str = ""
    """Who is given the data or the models."""
    recipients_told: str = ""
    """How the recipients of data or models are told of an erasure."""
    transfers: str = ""
    """Transfers to other countries, and their safeguards."""
    security_measures: str = ""
    """Your security measures, beyond those of Headwater."""
    legitimate_interest: str = ""
    """Where your assessment of legitimate interest, necessity and balance is kept."""
    threat_model: str = ""
    """Who can query the models or obtain their weights."""
    intended_use: str = ""
    """What the models are for."""
    limitations: str = ""
    """What the models should not be used for."""
    model_licence: str = ""
    """The licence under which you offer the models."""
    market_date: str = ""
    """When the models were placed on the market."""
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
