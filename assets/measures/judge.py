"""Ask a judge which policy answers better, after testing the judge on the user's own votes."""

from collections.abc import Iterable, Sequence

import numpy as np

from headwater.assets.inputs.language_models import language_models
from headwater.assets.measures.writing import Writing
from headwater.compute.protocols import LanguageModel
from headwater.curation.judge import preference
from headwater.progress import Progress
from headwater.records.examples import Example, Pair
from headwater.records.schema import reply_text, transcript
from headwater.stats.intervals import Floats, accuracy, length_controlled, wins
from headwater.steps.contract import Context
from headwater.storage.cache import Owners

SETTING = "evaluation.judge"
TESTED_PAIRS = 100

Match = tuple[Example, str, str, Owners]  # a prompt, two replies to it, and the rows behind them


def open_judge(context: Context) -> LanguageModel | None:
    name = context.settings.evaluation.judge
    return language_models(context).open(name, SETTING, minimized=True) if name else None


def agreement(judge: LanguageModel, pairs: Sequence[Pair]) -> dict[str, float]:
    """Measure how often the judge prefers the reply that people chose. Wavering counts half."""
    matches = [(p, reply_text(p.chosen), reply_text(p.rejected), [p.origin.voters]) for p in pairs]
    leads = _leads(judge, matches, "Testing the judge")
    if not (judged := ~np.isnan(leads)).any():
        return {"judge.pairs": 0.0}
    clusters = np.unique([pair.origin.opening for pair in pairs], return_inverse=True)[1]
    agreed = accuracy(leads[judged], clusters[judged])
    return {"judge.pairs": float(judged.sum())} | agreed.named("judge.agreement")


def win_rate(judge: LanguageModel, writing: Writing, held_out: Iterable[int]) -> dict[str, float]:
    """Measure the candidate's wins over the champion, or else the base, on these of its answers."""
    ours, theirs = (
        writing.replies["candidate"],
        writing.replies.get("champion", writing.replies["base"]),
    )
    matches: list[Match] = [(writing.examples[i], ours[i], theirs[i], ()) for i in held_out]
    leads = _leads(judge, matches, "Judging answers")
    if not (judged := ~np.isnan(leads)).any():
        return {"judge.prompts": 0.0}
    won = wins(leads[judged])
    extra_length = np.array([len(one) - len(other) for _, one, other, _ in matches], float)[judged]
    metrics = {"judge.prompts": float(judged.sum()), "judge.raw_win_rate": float(won.mean())}
    return metrics | length_controlled(won, extra_length).named("judge.win_rate")


def _leads(judge: LanguageModel, matches: Sequence[Match], task: str) -> Floats:
    """Return 1, 0 or -1 for each match, judged in both orders, or NaN without a verdict."""
    progress, leads = Progress(task, len(matches)), []
    for example, one, other, owners in matches:
        question = transcript(example.prompt)
        leads.append(0 if one == other else preference(judge, question, one, other, owners))
        progress.advance()
    return np.array(leads, float)
