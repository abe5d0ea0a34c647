from dataclasses import replace

import pytest

from headwater.models.policy.rendering import Renderer
from support import CHAT_TEMPLATE, assistant, pair, tiny_tokenizer, user


@pytest.fixture
def tokenizer():
    return tiny_tokenizer()


def scored_text(tokenizer, branch):
    return tokenizer.decode(
        [t for t, scored in zip(branch.tokens, branch.scored, strict=True) if scored]
    )


def test_the_tokens_are_the_template_s_and_the_end_of_turn_is_trained_once(tokenizer):
    example = Renderer(tokenizer, 99).render(pair("Hi", "Yes", "No"))
    expected = tokenizer.apply_chat_template([user("Hi"), assistant("Yes")], return_dict=False)
    assert example.prompt + example.branches[0].tokens == expected
    assert [scored_text(tokenizer, b) for b in example.branches] == ["Yes<|end|>\n", "No<|end|>\n"]


def test_a_user_s_turn_inside_a_side_is_not_scored(tokenizer):
    parted = replace(pair("Hi", "", "No"), chosen=[assistant("A"), user("More"), assistant("B")])
    chosen, _ = Renderer(tokenizer, 99).render(parted).branches
    assert scored_text(tokenizer, chosen) == "A<|end|>\nB<|end|>\n"


def test_a_base_model_gets_the_plain_template(tokenizer):
    tokenizer.chat_template = None
    example = Renderer(tokenizer, 99).render(pair("Hi", "Yes", "No"))
    assert tokenizer.decode(example.prompt) == "User: Hi\n\nAssistant:"
    assert scored_text(tokenizer, example.branches[0]) == " Yes<|end|>"


def test_the_oldest_turns_go_first_and_the_system_prompt_stays(tokenizer):
    turns = [{"role": "system", "content": "S"}, user("old " * 30), assistant("x"), user("new")]
    example = Renderer(tokenizer, 50).render(replace(pair("", "Yes", "No"), prompt=turns))
    assert example.truncated
    assert tokenizer.decode(example.prompt) == tokenizer.apply_chat_template(
        [turns[0], turns[3]], tokenize=False, add_generation_prompt=True
    )


def test_each_pair_that_is_left_out_has_a_reason(tokenizer):
    pairs = [
        pair("a", "x", "y" * 99),
        pair("b", "x<|end|>", "y"),
        pair("c", "x", "y"),
        pair("d", "x", "y"),
    ]
    examples, left_out = Renderer(tokenizer, 50).take(pairs, cap=1)
    assert [example.pair.id for example in examples] == ["c"]
    assert left_out == {"a": "over_max_length", "b": "control_token_in_text", "d": "over_max_pairs"}


def test_a_mask_is_never_guessed(tokenizer):
    tokenizer.chat_template = CHAT_TEMPLATE + "{% if add_generation_prompt %}<think>{% endif %}"
    assert Renderer(tokenizer, 99).take([pair("a", "x", "y")], None)[1] == {
        "a": "template_rewrites_prompt"
    }
