from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.compute.protocols import RefusedError
from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.search.disclosure import Searcher
from headwater.curation.minimize.search.queue import ACTIONS, privacy, search
from headwater.curation.minimize.search.utility import Prompt
from headwater.curation.minimize.stage import minimize
from headwater.settings.minimize import Minimize, Search
from headwater.storage.cache import Cache
from support import frame_of, row

SHOWN = {action: level for level, action in enumerate(ACTIONS)}
needs = st.integers(1, 4).flatmap(
    lambda n: st.lists(st.tuples(*[st.integers(0, 2)] * n), min_size=1, max_size=4)
)


@given(needs)
def test_it_equals_brute_force_wherever_disclosing_more_never_hurts(sufficient):
    def works(choice):
        return any(
            all(SHOWN[a] >= n for a, n in zip(choice, levels, strict=True)) for levels in sufficient
        )

    count = len(sufficient[0])
    result = search([ACTIONS] * count, works, budget=100)
    best = max(privacy(choice) for choice in product(ACTIONS, repeat=count) if works(choice))
    assert (result.outcome, works(result.choice), privacy(result.choice)) == ("found", True, best)


def test_where_anything_works_one_test_redacts_everything():
    result = search([ACTIONS] * 5, lambda _: True, budget=100)
    assert (result.choice, result.tests) == (("redact",) * 5, 1)


def test_where_either_of_two_suffices_exactly_one_is_relaxed():
    result = search([ACTIONS] * 2, lambda choice: "retain" in choice, budget=100)
    assert sorted(result.choice) == ["redact", "retain"]


def test_the_budget_holds_and_the_best_so_far_is_kept():
    calls = []

    def works(choice):
        calls.append(choice)
        return choice.count("retain") >= 3

    result = search([ACTIONS] * 6, works, budget=4)
    assert (result.outcome, result.tests, len(calls)) == ("exhausted", 4, 4)
    assert result.choice.count("redact") == 1


def test_restoring_gives_the_values_back():
    originals = {f"[PLACE_{n}]": f"town {n}" for n in (1, 10)}
    assert Prompt([], originals).restore("[PLACE_10], [PLACE_1]") == "town 10, town 1"


class Needs:
    """A model that answers well only if the prompt has certain words."""

    def __init__(self, name, *words):
        self.name, self.words, self.prompts = name, words, []

    def knows(self, conversation):
        self.prompts.append(text := conversation[-1]["content"])
        if "overlong" in text:
            raise RefusedError
        return all(word in text for word in self.words)

    def generate(self, conversations, max_tokens, owners):
        return ["It is good." if self.knows(c) else "No idea." for c in conversations]

    def score(self, conversation, replies, owners):
        return [-1.0 if self.knows(conversation) else -9.0]

    def choose(self, conversation, options, owners):
        return len(options) - 1  # "exactly", or "No"


def run(tmp_path, prompts, models, **search_settings):
    settings = Minimize(detector="rules", policy={"email": "redact"})
    searcher = Searcher(Search(**search_settings), settings.actions, models)
    rows = frame_of(tmp_path, [row(prompt, "good", "bad") for prompt in prompts])
    return minimize(rows, Detector(settings, [], Cache()), searcher), searcher.tally.summary()


@pytest.mark.parametrize("utility", ["likelihood", "answer", "judge"])
def test_a_prompt_keeps_only_what_the_first_model_needs(tmp_path, utility):
    models = [Needs("large", "nurse"), Needs("small", "nurse", "Irish")]
    output, report = run(tmp_path, ["Irish nurse, I'm 34, d@corp.io"], models, utility=utility)
    assert output.rows["prompt"][0][0]["content"] == "[NATIONALITY_1] nurse, I'm [AGE_1], [EMAIL_1]"
    assert [(e["model"], e["method"], e["types"]["NATIONALITY"]) for e in report] == [
        ("large", "search", {"redact": 1}),
        ("large", "asked", {"retain": 1}),
        ("small", "search", {"retain": 1}),
        ("small", "asked", {"retain": 1}),
    ]


def test_a_direct_identifier_is_never_retained_nor_shown_to_the_model(tmp_path):
    model = Needs("greedy", "d@corp.io")
    output, [report, _] = run(tmp_path, ["A nurse at d@corp.io"], [model], utility="answer")
    assert output.rows["prompt"][0][0]["content"] == "A nurse at [EMAIL_1]"
    assert report["unmet"] == 1
    assert not any("corp" in prompt for prompt in model.prompts)


def test_a_row_that_the_model_fails_on_is_withheld(tmp_path):
    output, _ = run(tmp_path, ["An overlong nurse", "A nurse"], [Needs("it")])
    assert output.rows.height == 1
    assert output.decisions.filter(action="dropped")["reason"].to_list() == ["search_error"]
