"""The settings of the fair, the federated and the personal reward model."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from headwater.settings.gate import NUMBER, SIGNS
from headwater.settings.table import SMALL_CHAT_MODEL, Count, Name, OneOrMore, Positive, Table

REGISTRY = "registry"

Value = Annotated[
    str, BeforeValidator(lambda own: str(own) if isinstance(own, int | float) else own)
]

_LIMIT = re.compile(rf"\s*(.+?)\s*([<>]=?)\s*({NUMBER})\s*")


class Scorer(Table):
    label: str | None = None
    """For a table: the column to predict."""
    features: OneOrMore = []
    """For a table: the columns to predict it from. Unset: all that have no other part."""
    ignore: OneOrMore = []
    """For a table: columns to leave out of those."""
    subject_field: str | None = None
    """For a table: the column that says whose row it is, so that `trace` and `erase` reach it."""
    namespace: str | None = None
    """For a table: the namespace or source whose people it names. Unset: people of its own."""
    encoder: str | None = None
    """For feedback: a Hugging Face model, by name or folder. Unset: the reward model's."""


class FairReward(Scorer):
    """With this table, a Bayesian scorer is held to score two groups alike."""

    sensitive: str
    """The column, or the sources' field, that gives the group. It is stored nowhere."""
    table: str | None = None
    """A file of rows. Unset: the project's good and bad replies, as embeddings."""
    positive: Value | None = None
    """The label's value that counts as good. Unset: 1, true, yes and the like."""
    protected: Value | None = None
    """One group's value; every other is the second group. Unset: there must be just two."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The largest parity gap to accept: the Wasserstein distance between the groups' scores."""
    penalties: Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1)] = [
        0,
        0.3,
        1,
        3,
        10,
        30,
    ]
    """The weights to try. The best on validation that is within the tolerance is taken."""
    method: Literal["matched", "variational"] = "matched"
    """The posterior to register. The report has both."""
    matching_temperature: Positive = 1.0
    """The lower, the more that partners must resemble each other. It counts for each pair."""
    sweeps: Annotated[int, Field(ge=20)] = 400
    """Of each chain. The first half is warm-up."""
    chains: Annotated[int, Field(ge=2, le=16)] = 2
    """For each penalty."""
    max_rows: Count = 5000
    """Rows to sample the posterior on. Up to as many validate it, and test it."""

    @model_validator(mode="after")
    def _keeps_the_group_apart(self) -> Self:
        if self.table and not self.label:
            raise ValueError("a table needs label, the column to predict")
        if self.sensitive.casefold() in (
            name.casefold() for name in [*self.features, self.label or ""]
        ):
            raise ValueError("the sensitive column can be neither a feature nor the label")
        return self


class Site(Table):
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


class FederatedReward(Scorer):
    """With this table, sites train one scorer without sharing their rows."""

    sites: Annotated[dict[Name, Site], Field(min_length=1)]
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


class Elicitation(Table):
    """With this table, `headwater choose` learns what one person prefers among some items."""

    items: str = REGISTRY
    """A table of items; or `registry` for the policy's versions, or `registry:ASSET`."""
    features: OneOrMore = []
    """The numeric columns that the choice is about. Unset: all of them."""
    title: str | None = None
    """The column that names an item."""
    limits: OneOrMore = []
    """What every item that is shown must meet, such as `price <= 250000`."""
    description: str = ""
    """What the person wants, in their words. A language model turns it into a prior."""
    model: str = SMALL_CHAT_MODEL
    """That language model."""
    prior_pairs: Annotated[int, Field(ge=0, le=100)] = 5
    """Comparisons that the prior answers before the person does."""
    person: Value | None = None
    """Who chooses, so that `trace` and `erase` reach their answers."""
    answers: str = "choices.jsonl"
    """The file that keeps them."""
    space: Literal["autoencoder", "pca", "raw"] = "autoencoder"
    """Where the utility is learned. Few items or features are always taken raw."""
    dimensions: Count = 6
    """Of that space."""

    @property
    def registry(self) -> str | None:
        """The asset whose versions are the items, unless they are a table's."""
        kind, _, asset = self.items.partition(":")
        return (asset or "policy") if kind == REGISTRY else None

    @property
    def bounds(self) -> list[tuple[str, str, float]]:
        """Each limit's column, sign and number."""
        matches = [_LIMIT.fullmatch(text) for text in self.limits]
        if not all(own and own[2] in SIGNS for own in matches):
            raise ValueError('a limit is a column, a sign and a number, such as "price <= 250000"')
        return [(own[1], own[2], float(own[3])) for own in matches if own]

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        _ = self.bounds
        return self
