"""What the steps that train and judge models draw on: lessons, checkpoints and minimizing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from headwater.assets.data.minimizing import detector_for, language_models
from headwater.errors import InputError
from headwater.ledger.entries import Build, Export
from headwater.models.hub import ModelFiles, locate
from headwater.restrictions import UNLEARNED
from headwater.settings.minimize import DIRECT_TYPES
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl

    from headwater.curation.minimize.detector import Detector
    from headwater.lessons import Lesson, Pair, Reply
    from headwater.models.policy.causal_model import CausalModel


class Split:
    """One split of `relabelled`, in an order that depends on its content alone."""

    def __init__(self, context: Context, rows: pl.DataFrame, name: str) -> None:
        self._context, self.rows, self._name = context, rows, name

    @cached_property
    def pairs(self) -> list[Pair]:
        from headwater.lessons import ranked_pairs

        return ranked_pairs(self.rows, self._name, self._context.settings.seed)

    @cached_property
    def replies(self) -> list[Reply]:
        from headwater.curation.dissatisfaction import with_verdicts
        from headwater.lessons import ranked_replies

        context, name = self._context, self._context.settings.dissatisfaction.judge
        replies = ranked_replies(self.rows, self._name, context.settings.seed)
        if not (name and replies):
            return with_verdicts(replies)
        return with_verdicts(replies, language_models(context).open(name, _JUDGE, minimized=True))

    def shards(self, count: int) -> list[Split]:
        """It is divided by owner, so that what one shard holds depends on no other's people."""
        from headwater.shards import shard_of

        rows = self.rows.filter(split=self._name)
        shard = shard_of(rows, self._context.settings.seed, count)
        return [Split(self._context, rows.filter(shard == at), self._name) for at in range(count)]

    @cached_property
    def comparisons(self) -> list[Pair]:
        """The pairs or, where there are none, good replies against bad ones."""
        from headwater.lessons import contrasts

        return self.pairs or contrasts(self.replies)


_JUDGE = "dissatisfaction.judge"


def judge_identity(context: Context) -> str | None:
    name = context.settings.dissatisfaction.judge
    return name and language_models(context).identity(name, _JUDGE)


class ReplyMinimizer:
    """Puts what a model wrote through the project's own minimizing."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def detector(self) -> Detector:
        workspace = self._context.workspace
        return detector_for(self._context.settings, workspace.folder, workspace.cache)

    def __call__(self, replies: Sequence[Reply]) -> list[Reply | None]:
        from dataclasses import replace

        from headwater.curation.minimize.stage import rewrite
        from headwater.curation.minimize.texts import COLUMNS

        rows = [
            dict.fromkeys(COLUMNS)
            | {"id": f"{reply.origin.id}#{at}", "kind": "rating", "a": reply.reply}
            for at, reply in enumerate(replies)
        ]
        return [
            None if draft.fault else replace(reply, reply=draft.row["a"])
            for reply, draft in zip(replies, rewrite(rows, self.detector), strict=True)
        ]

    def leaks(self, lessons: Sequence[Lesson], texts: Sequence[str]) -> list[bool]:
        """Whether each text has a direct identifier that its lesson's prompt did not supply."""
        found = self.detector({f"written#{at}": [text] for at, text in enumerate(texts)})
        leaked = []
        for lesson, text, spans in zip(lessons, texts, found.values(), strict=True):
            given = " ".join(message["content"] for message in lesson.prompt)
            named = (s for s in spans[0] if s.type in DIRECT_TYPES) if spans else ()
            leaked.append(spans is None or any(text[s.start : s.end] not in given for s in named))
        return leaked

    def texts(self, texts: Sequence[str]) -> list[str | None]:
        from headwater.lessons import Origin, Reply
        from headwater.records import Message, reply_text

        said = [
            Reply(Origin(id="text"), [], [Message(role="assistant", content=own)]) for own in texts
        ]
        return [reply_text(own.reply) if own else None for own in self(said)]


def influence(context: Context, lessons: Iterable[Lesson], via: str = "trained") -> pl.DataFrame:
    """The table `consumed`: every row that had a say in these lessons."""
    origins = (lesson.origin for lesson in lessons)
    return influence_of(context, ((row, own.opening) for own in origins for row in own.voters), via)


def influence_of(context: Context, rows: Iterable[tuple[str, str]], via: str) -> pl.DataFrame:
    """The same, from each row's id and opening prompt."""
    import polars as pl

    entries = {(row, opening_key(context, opening), via) for row, opening in rows}
    schema = dict.fromkeys(["id", "opening", "via"], pl.String)
    return pl.DataFrame(sorted(entries), schema, orient="row")


def inherited(context: Context, checkpoint: Build, via: str | None = None) -> pl.DataFrame:
    """Whatever influenced a checkpoint also influences what is made with its help."""
    import polars as pl

    shaped_it = context.table(checkpoint, "consumed").filter(pl.col("via") != "measured")
    way = pl.when(via=UNLEARNED).then("via").otherwise(pl.lit(via or checkpoint.topic))
    return shaped_it.select("id", "opening", via=way).unique().sort("id", "via")


def opening_key(context: Context, opening: str) -> str:
    """Lets an evaluation avoid the prompts that a model trained on, without storing them."""
    return context.workspace.key.hash("opening", opening)


def base_of(context: Context, checkpoint: Build) -> ModelFiles:
    """The very model that a checkpoint was trained from, whatever the settings now say."""
    name, revision = checkpoint.details["base"], checkpoint.details.get("revision")
    who = f"The {checkpoint.topic} {checkpoint.version[:12]}"
    files = locate(name, who, context.workspace.folder, revision, download=True)
    if files.identity(context.workspace.cache) != checkpoint.recipe.parameters["base_sha256"]:
        raise InputError(
            f"{who} was trained from {name}, whose files have changed since."
            " Restore them, and give the new model a folder of its own."
        )
    return files


def exported_as(context: Context, files: ModelFiles) -> Build | None:
    """The checkpoint that a model was exported from, if it holds rows of this project."""
    ledger, identity = context.workspace.ledger, files.identity(context.workspace.cache)
    builds = (ledger.build(own.build) for own in ledger.history(Export) if own.identity == identity)
    return next((build for build in builds if build.ancestors or build.details["parent"]), None)


def policy_of(context: Context, checkpoint: Build) -> CausalModel:
    from headwater.models.loading import choose_device
    from headwater.models.policy.causal_model import CausalModel

    device, cache = choose_device(context.settings.device), context.workspace.cache
    return CausalModel(base_of(context, checkpoint), device, cache, context.folder(checkpoint))
