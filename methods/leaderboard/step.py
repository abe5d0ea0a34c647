"""The step that builds `leaderboard`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headwater.assets.base.comparison import ModelComparison, labels_for
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import scorer_of
from headwater.assets.inputs.files import file_named
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.steps.contract import Attempt, Check, Context, Files
from headwater.steps.influence import influence_of, inherited

if TYPE_CHECKING:
    from headwater.methods.leaderboard.placement import Entrant, Judge
    from headwater.methods.leaderboard.votes import Votes

_JUDGE = "leaderboard.judge"
_SYSTEM = "system:"  # in `models`, it marks a system from the data, to be placed as if it were new


class Leaderboard(ModelComparison[LeaderboardSettings]):
    """Ratings from people's votes, and where a judge places each new model among them."""

    name = "leaderboard"
    version = 2
    libraries = ("peft", "torch", "transformers")
    settings_class = LeaderboardSettings
    checks = (Check("sure", "The rating settled before the comparisons ran out.", False),)
    headline = ("rating", "rank", "calls", "agreement")

    def __init__(self, settings: LeaderboardSettings) -> None:
        super().__init__(settings, {"scores": settings.scores})
        self.sends_own_text = bool(settings.scores)  # the project's rows are minimized
        self._has_llm_judge = settings.judge != "reward_model" and settings.judge_column is None
        if not settings.scores:
            self.inputs += ("unlearned",)
        if settings.judge == "reward_model":
            self.inputs += ("reward_model",)

    def external_models(self, context: Context) -> list[str]:
        return [name for name in super().external_models(context) if not name.startswith(_SYSTEM)]

    def prepare(self, context: Context) -> None:
        has_new_model = any(not name.startswith(_SYSTEM) for name in self.models)
        if self.settings.judge_column is not None and has_new_model:
            raise InputError(
                "A recorded judge has scored only the file's systems. Name those to place in"
                f' leaderboard.models, like "{_SYSTEM}NAME".'
            )
        super().prepare(context)
        if self._has_llm_judge:
            judge = self.settings.judge
            language_models(context).prepare(judge, _JUDGE, minimized=not self.sends_own_text)

    def parameters(self, context: Context) -> dict[str, Any]:
        judge, scores = self.settings.judge, self.settings.scores
        identity = self._has_llm_judge and language_models(context).identity(judge, _JUDGE)
        return super().parameters(context) | {
            "judge_identity": identity or None,
            "minimize": None if scores else detection_parameters(context),
            "images": self._hash_images(context) if identity and scores else None,
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.leaderboard.placement import draw_comparisons, place_model
        from headwater.methods.leaderboard.ratings import rate

        settings, seed = self.settings, context.settings.seed
        votes = self._votes(context)
        held_out = {name.removeprefix(_SYSTEM) for name in self.models if name.startswith(_SYSTEM)}
        board = rate(list(filter(held_out.isdisjoint, ballot)) for ballot in votes.ballots)
        if len(board) < 2:
            raise InputError(
                "leaderboard needs people's votes between named systems. Add a source with model_a"
                " and model_b, or name a file in leaderboard.scores."
            )
        pool = draw_comparisons(votes.outputs, board, settings, seed)
        judge = self._judge(context, votes)
        placed = {}
        for name in self.models_to_run(context):
            entrant = self._entrant(context, name, votes)
            placed[name] = place_model(entrant, judge, pool, board, settings, seed)

        results = {name: placed[name].metrics(board, settings.sure_at) for name in placed}
        overall: dict[str, float] = {"systems": len(board), "votes": len(votes.ballots)}
        overall["comparisons"] = len(pool)
        labels = labels_for(list(placed))
        first, *others = placed
        for name in others:
            overall |= placed[first].lead_over(placed[name]).named(f"over_{labels[name]}.rating")
        consumed = [influence_of(context, ((row, "") for row in votes.row_ids), "studied")]
        if "reward_model" in self.inputs:
            consumed.append(inherited(context, context.current("reward_model")))
        return self.build_output(context, attempt, results, overall, consumed, board=board)

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        text = "After {calls:.0f} calls the rank is {rank:.0f} ({rank_low:.0f} to {rank_high:.0f})."
        if not metrics["sure"] and metrics["calls"] < self.settings.max_rounds:
            text += " The comparisons ran out. A lower leaderboard.min_agreement gives more."
        return bool(metrics["sure"]), text.format(**metrics)

    def _votes(self, context: Context) -> Votes:
        from headwater.methods.leaderboard.votes import read_scores, votes_in

        if not self.settings.scores:
            return votes_in(context.rows("unlearned"), context.settings.seed)
        path = file_named(context, self.settings.scores, "leaderboard.scores")
        return read_scores(path, self.settings.judge_column, context.settings.seed)

    def _hash_images(self, context: Context) -> str:
        paths = (output.image for output in self._votes(context).outputs if output.image)
        cache = context.workspace.cache
        return digest([cache.digest_file(path) for path in paths if path.is_file()])

    def _judge(self, context: Context, votes: Votes) -> Judge:
        from headwater.methods.leaderboard import judges
        from headwater.models.language.local import LocalModel

        settings = self.settings
        if settings.judge_column is not None:
            return judges.recorded_judge
        for output in votes.outputs:
            if output.text is None and not (output.image and self._has_llm_judge):
                raise InputError(f"This judge needs an `output` in every row of {settings.scores}.")
        if not self._has_llm_judge:
            return judges.reward_judge(scorer_of(context, context.current("reward_model")))
        minimized = not self.sends_own_text
        model = language_models(context).open(settings.judge, _JUDGE, minimized=minimized)
        return judges.language_judge(model, not isinstance(model, LocalModel), settings.max_chars)

    def _entrant(self, context: Context, name: str, votes: Votes) -> Entrant:
        from headwater.methods.leaderboard.judges import generating_entrant, recorded_entrant

        if not name.startswith(_SYSTEM):
            minimize = list if self.settings.scores else ReplyMinimizer(context).texts
            model = self.open(context, name)
            return generating_entrant(model, self.settings.max_new_tokens, minimize)
        if not (outputs := [output for output in votes.outputs if _SYSTEM + output.system == name]):
            raise InputError(f"The data has no outputs of {name}. Correct leaderboard.models.")
        return recorded_entrant(outputs)
