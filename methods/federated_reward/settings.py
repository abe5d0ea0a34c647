"""The table `[federated_reward]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.assets.training.cases import ScorerSettings
from headwater.settings.methods import OwnSource
from headwater.settings.schema import Settings
from headwater.settings.table import Count, Name, OneOrMore, Positive, Table, Value


class SiteSettings(Table):
    """One site. With neither a table nor a source, it joins from elsewhere by `headwater site`."""

    table: str | None = None
    """A file of its rows."""
    source: str | None = None
    """Or one of the project's sources, whose good and bad replies are embedded."""
    withdrawn: bool = False
    """Leave it out for good, and treat models that it contributed to as tainted."""

    @property
    def is_local(self) -> bool:
        return bool(self.table or self.source)


class FederatedRewardSettings(ScorerSettings):
    """With this table, sites train one scorer without sharing their rows."""

    sites: Annotated[dict[Name, SiteSettings], Field(min_length=1)]
    classes: Annotated[list[Value], Field(min_length=2)] | None = None
    """For a table: the label's values. Unset: bad and good, as 0 and 1 or the like."""
    categorical: OneOrMore = []
    """For a table: the features that are not numbers."""
    processes: bool = False
    """Run each site in a process of its own, over Flower. Needs the extra `federated`."""
    address: Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")] = "127.0.0.1:0"
    """Where the server listens and the sites call. Port 0 takes any that is free."""
    certificates: str | None = None
    """A folder with `ca.crt`, and at the server `server.pem` and `server.key`, for TLS."""
    wait_seconds: Positive = 300.0
    """How long a site may take to join, or to answer, before it is left out."""
    min_sites: Count = 2
    """With fewer, the run stops."""
    calibration: Literal["manifold", "none"] = "manifold"
    """Whether sites add points along the shared geometry before they train."""
    extra: Positive = 1.0
    """Points added for each real one, mostly to a site's rarer classes."""
    clusters: Count = 5
    """Patches of geometry that a site describes."""
    components: Count = 3
    """Kernel principal components of a patch."""
    basis: Count = 32
    """Shared points in whose terms the components are given."""
    min_cluster: Annotated[int, Field(ge=3)] = 10
    """A site describes no cluster of fewer distinct rows."""
    noise: Positive = 0.1
    """On the centres that it sends, as a share of its rows' spread. It is no privacy guarantee."""
    rounds: Count = 30
    """Of training at the sites and averaging."""
    epochs: Count = 2
    """Passes at a site in a round."""
    learning_rate: Positive = 0.5
    """Of stochastic gradient descent at a site."""
    proximal: Annotated[float, Field(ge=0)] = 0.0
    """FedProx's pull to the shared model. With 0 it is FedAvg."""

    @model_validator(mode="after")
    def _has_sites_of_one_kind(self) -> Self:
        sites = self.sites.values()
        if any(own.table for own in sites) and (not self.label or any(own.source for own in sites)):
            raise ValueError("sites with tables need label, and do not mix with sites with sources")
        if self.label and any(own.source for own in sites):
            raise ValueError("label is for tables, and these sites have sources")
        is_open = not all(own.is_local or own.withdrawn for own in sites)
        if is_open and (not self.processes or self.address.endswith(":0")):
            raise ValueError(
                "a site that joins from elsewhere needs processes = true, and a port in address"
            )
        return self

    @property
    def own_sources(self) -> dict[str, OwnSource]:
        sites = self.sites.items()
        return {site_source(n): OwnSource(self.namespace, site.withdrawn) for n, site in sites}

    def validate_in(self, project: Settings) -> None:
        sources = [site.source for site in self.sites.values() if site.source]
        project.require_sources(sources, "a site of federated_reward")


def site_source(site: str) -> str:
    """Return the name under which a federated site's contribution is traced and erased."""
    return f"federated_reward.{site}"
