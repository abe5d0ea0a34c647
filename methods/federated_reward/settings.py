"""The table `[federated_reward]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.methods import MethodSource, ScorerSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count, Name, OneOrMore, Positive, Table, Value


class SiteSettings(Table):
    """One site. With neither a table nor a source, it joins from elsewhere by `headwater site`."""

    table: str | None = None
    """A file with the site's rows."""
    source: str | None = None
    """One of the project's sources, in place of a table. Its good and bad replies are embedded."""
    withdrawn: bool = False
    """Leave the site out for good, and treat models that it contributed to as tainted."""

    @property
    def is_local(self) -> bool:
        return bool(self.table or self.source)


class FederatedRewardSettings(ScorerSettings):
    """Train one scorer at several sites, which do not share their rows."""

    retired = {"extra": 1.0, "clusters": 5, "basis": 32}

    sites: Annotated[dict[Name, SiteSettings], Field(min_length=1)]
    """The sites, by name."""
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
    """The run stops if fewer sites than this remain."""
    calibration: Literal["manifold", "none"] = "manifold"
    """Whether sites add points along a shared geometry before training: `manifold` or `none`."""
    components: Count = 3
    """Kernel principal components that describe each of a site's clusters."""
    min_cluster: Annotated[int, Field(ge=3)] = 10
    """A site describes no cluster of fewer distinct rows than this."""
    noise: Positive = 0.1
    """Noise on the centres that a site sends, as a share of its spread. No privacy guarantee."""
    rounds: Count = 30
    """Rounds of training at the sites and averaging at the server."""
    epochs: Count = 2
    """Passes over a site's rows in each round."""
    learning_rate: Positive = 0.5
    """The step size of stochastic gradient descent at a site."""
    proximal: Annotated[float, Field(ge=0)] = 0.0
    """The strength of FedProx's pull towards the shared model. With 0 it is FedAvg."""

    @property
    def has_remote_sites(self) -> bool:
        return not all(site.is_local or site.withdrawn for site in self.sites.values())

    @model_validator(mode="after")
    def _has_sites_of_one_kind(self) -> Self:
        has_sources = any(site.source for site in self.sites.values())
        if any(site.table for site in self.sites.values()) and (has_sources or not self.label):
            raise ValueError("sites with tables need label, and do not mix with sites with sources")
        if self.label and has_sources:
            raise ValueError("label is for tables, and these sites have sources")
        if self.has_remote_sites and (not self.processes or self.address.endswith(":0")):
            raise ValueError("a remote site needs processes = true, and a port in address")
        return self

    @property
    def method_sources(self) -> dict[str, MethodSource]:
        sites = self.sites.items()
        return {site_source(n): MethodSource(self.namespace, site.withdrawn) for n, site in sites}

    def validate_in(self, project: Settings) -> None:
        sources = [site.source for site in self.sites.values() if site.source]
        project.require_sources(sources, "a site of federated_reward")


def site_source(site: str) -> str:
    """Return the name under which a federated site's contribution is traced and erased."""
    return f"federated_reward.{site}"
