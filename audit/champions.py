"""Say how each model stands now, in the words that every screen uses."""

from dataclasses import dataclass
from typing import Literal

from headwater.lineage.releases import is_tainted, last_release, model_specs
from headwater.steps.contract import Context

_BY_HAND = {"overridden": "It was promoted by hand:", "rolled back": "It was restored by hand:"}


@dataclass(frozen=True)
class ChampionStatus:
    # "released": the candidate is the champion. "held": an earlier version is.
    state: Literal["released", "held", "tainted", "no champion"]
    message: str

    @property
    def is_serving(self) -> bool:
        """Whether there is a champion that may be used."""
        return self.state in ("released", "held")


def champion_status(context: Context, asset: str) -> ChampionStatus | None:
    """Describe a model's champion, or return None if the model was never registered."""
    if not (release := last_release(context.workspace, context.settings, asset)):
        return None
    candidate, champion = release.candidate, release.champion
    if champion is None:
        return ChampionStatus("no champion", f"{candidate.name} has no champion. {release.reason}")
    serving = f"The champion is {champion.name} version {champion.registry_version}"
    if is_tainted(context.workspace, context.settings, champion):
        cause = "it learned from rows that may no longer be used"
        return ChampionStatus("tainted", f"{serving}, and is tainted: {cause}.")
    why = f"{_BY_HAND.get(release.outcome, '')} {release.reason}".strip()
    if champion.version == candidate.version:
        return ChampionStatus("released", f"{serving}. {why}")
    newest = f"not the candidate, version {candidate.registry_version}"
    return ChampionStatus("held", f"{serving}, {newest}. {why}")


def champion_statuses(context: Context) -> dict[str, ChampionStatus]:
    assets = model_specs(context.workspace)
    return {asset: status for asset in assets if (status := champion_status(context, asset))}
