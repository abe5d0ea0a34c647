from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headwater.assets.base.comparison import ModelComparison, labels_for
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import scorer_of
from headwater.assets.inputs.files import file_named
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.splits import ReplyMinimizer
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.steps.contract import Attempt, Check, Context, Files
from headwater.steps.influence import influence_of, inherited

if TYPE_CHECKING:
    from headwater.methods.leaderboard.placement import Entrant, Judge
    from headwater.methods.leaderboard.votes import Votes
    from headwater.records.questions import RatedOutput

_JUDGE = "leaderboard.judge"
_RECORDED = "system:"


class Leaderboard(ModelComparison[LeaderboardSettings]):
    """Ratings from people's votes, and where a judge places each new model among them."""

    name = "leaderboard"
    version = 1
    libraries = ("peft", "torch", "transformers")
    settings_class = LeaderboardSettings
    checks = (Check("sure", "The rating settled before the comparisons ran out.", False),)
    headline = ("rating", "rank", "calls", "agreement")

    def __init__(self, table: LeaderboardSettings) -> None:
        super().__init__(table, {"scores": table.scores})
        self.sends_own_text = bool(table.scores)  # the project's rows are minimized
        self._asks_a_model = table.judge != "reward_model" and table.column is None
        self.inputs += ("unlearned",) * (not table.scores) + ("reward_model",) * (
            table.judge == "reward_model"
        )

    def outsiders(self, context: Context) -> list[str]:
        return [name for name in super().outsiders(context) if not name.startswith(_RECORDED)]

    def prepare(self, context: Context) -> None:
        if self.settings.column is not None and not all(
            own.startswith(_RECORDED) for own in self.models
        ):
            raise InputError(
                "A recorded judge has seen only the file's systems. Name those to place in"
                f' leaderboard.models, like "{_RECORDED}NAME".'
            )
        super().prepare(context)
        if self._asks_a_model:
            language_models(context).prepare(
                self.settings.judge, _JUDGE, minimized=not self.sends_own_text
            )

    def parameters(self, context: Context) -> dict[str, Any]:
        judge = self._asks_a_model and language_models(context).identity(
            self.settings.judge, _JUDGE
        )
        return super().parameters(context) | {
            "judge_identity": judge or None,
            "minimize": None if self.settings.scores else detection_parameters(context),
            "images": self._images(context) if judge and self.settings.scores else None,
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.leaderboard.placement import instances, place
        from headwater.methods.leaderboard.ratings import rate

        table, seed, votes = self.settings, context.settings.seed, self._votes(context)
        held_out = {
            name.removeprefix(_RECORDED) for name in self.models if name.startswith(_RECORDED)
        }
        board = rate(own for own in votes.wins if held_out.isdisjoint(own))
        if len(board) < 2:
            raise InputError(
                "leaderboard needs people's votes between named systems. Add a source with model_a"
                " and model_b, or name a file in leaderboard.scores."
            )
        pool, judge = instances(votes.outputs, board, table, seed), self._judge(context, votes)
        placed = {
            name: place(self._entrant(context, name, votes), judge, pool, board, table, seed)
            for name in self.roster(context)
        }
        results = {name: own.results(board, table.sure_at) for name, own in placed.items()}
        consumed = [influence_of(context, ((row, "") for row in votes.rows), "studied")]
        consumed += [
            inherited(context, context.current(n)) for n in self.inputs if n == "reward_model"
        ]
        overall: dict[str, float] = {
            "systems": len(board),
            "votes": len(votes.wins),
            "comparisons": len(pool),
        }
        first, *others = placed
        for name in others:
            lead = placed[first].lead_over(placed[name])
            overall |= lead.named(f"over_{labels_for(list(placed))[name]}.rating")
        return self.conclude(context, attempt, results, overall, consumed, board=board)

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        told = "After {calls:.0f} calls its rank is {rank:.0f} ({rank_low:.0f} to {rank_high:.0f})."
        short = " The comparisons ran out. A lower leaderboard.min_agreement gives more."
        ran_out = not metrics["sure"] and metrics["calls"] < self.settings.max_rounds
        return bool(metrics["sure"]), (told + short * ran_out).format(**metrics)

    def _votes(self, context: Context) -> Votes:
        from headwater.methods.leaderboard.votes import read_scores, votes_in

        if not self.settings.scores:
            return votes_in(context.rows("unlearned"), context.settings.seed)
        path = file_named(context, self.settings.scores, "leaderboard.scores")
        return read_scores(path, self.settings.column, context.settings.seed)

    def _images(self, context: Context) -> str:
        images = (own.image for own in self._votes(context).outputs if own.image)
        return digest([context.workspace.cache.digest_file(own) for own in images if own.is_file()])

    def _judge(self, context: Context, votes: Votes) -> Judge:
        from headwater.methods.leaderboard.judges import language_judge, recorded_judge
        from headwater.models.language.local import LocalModel
        from headwater.records.examples import Origin, Reply
        from headwater.records.schema import Message

        if self.settings.column is not None:
            return recorded_judge
        if any(
            own.text is None and not (own.image and self._asks_a_model) for own in votes.outputs
        ):
            raise InputError(
                f"This judge needs an `output` in every row of {self.settings.scores}."
            )
        if self._asks_a_model:
            model = language_models(context).open(
                self.settings.judge, _JUDGE, minimized=not self.sends_own_text
            )
            return language_judge(model, not isinstance(model, LocalModel), self.settings.max_chars)
        score, origin = (
            scorer_of(context, context.current("reward_model")),
            Origin(id="output", generated=True),
        )

        def judge(outputs: Sequence[RatedOutput]) -> Sequence[float]:
            said = (Message(role="assistant", content=own.text or "") for own in outputs)
            return list(score([Reply(origin, outputs[0].messages, [own]) for own in said])[:, 0])

        return judge

    def _entrant(self, context: Context, name: str, votes: Votes) -> Entrant:
        from headwater.methods.leaderboard.judges import recorded_entrant, writing_entrant

        if not name.startswith(_RECORDED):
            minimize = list if self.settings.scores else ReplyMinimizer(context).texts
            return writing_entrant(self.open(context, name), self.settings.max_new_tokens, minimize)
        if not (outputs := [own for own in votes.outputs if _RECORDED + own.system == name]):
            raise InputError(
                f"leaderboard.models names {name}, which has no outputs here. Check its name."
            )
        return recorded_entrant(outputs)
