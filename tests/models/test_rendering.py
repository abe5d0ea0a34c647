from dataclasses import replace
from itertools import compress

import pytest

from headwater.models.policy.packing import Pack, sequences_of
from headwater.models.policy.scoring import Scorer
from support import CHAT_TEMPLATE, assistant, pair, renderer_for, tiny_model, tiny_tokenizer, user


@pytest.fixture
def tokenizer():
    return tiny_tokenizer()


def scored_text(tokenizer, sequence):
    return tokenizer.decode(
        [t for t, scored in zip(sequence.tokens, sequence.loss_mask, strict=True) if scored]
    )


def prompt_text(tokenizer, sequence):
    return tokenizer.decode(sequence.tokens[: sequence.loss_mask.index(True)])


def test_the_tokens_are_the_template_s_and_the_end_of_turn_is_trained_once(tokenizer):
    example = renderer_for(tokenizer, 99).render(pair("Hi", "Yes", "No"))
    expected = tokenizer.apply_chat_template([user("Hi"), assistant("Yes")], return_dict=False)
    assert list(example.sequences[0].tokens) == expected
    assert [scored_text(tokenizer, b) for b in example.sequences] == ["Yes<|end|>\n", "No<|end|>\n"]


def test_a_user_s_turn_inside_a_side_is_not_scored(tokenizer):
    parted = replace(pair("Hi", "", "No"), chosen=[assistant("A"), user("More"), assistant("B")])
    chosen, _ = renderer_for(tokenizer, 99).render(parted).sequences
    assert scored_text(tokenizer, chosen) == "A<|end|>\nB<|end|>\n"


def test_a_base_model_gets_the_plain_template(tokenizer):
    tokenizer.chat_template = None
    example = renderer_for(tokenizer, 99).render(pair("Hi", "Yes", "No"))
    assert prompt_text(tokenizer, example.sequences[0]) == "User: Hi\n\nAssistant:"
    assert scored_text(tokenizer, example.sequences[0]) == " Yes<|end|>"


def test_the_oldest_turns_go_first_and_the_system_prompt_stays(tokenizer):
    turns = [{"role": "system", "content": "S"}, user("old " * 30), assistant("x"), user("new")]
    example = renderer_for(tokenizer, 50).render(replace(pair("", "Yes", "No"), prompt=turns))
    assert example.change == "oldest_turns_cut"
    assert prompt_text(tokenizer, example.sequences[0]) == tokenizer.apply_chat_template(
        [turns[0], turns[3]], tokenize=False, add_generation_prompt=True
    )


def test_each_pair_that_is_left_out_has_a_reason(tokenizer):
    pairs = [
        pair("a", "x", "y" * 99),
        pair("b", "x<|end|>", "y"),
        pair("c", "x", "y"),
        pair("d", "x", "y"),
    ]
    examples, left_out = renderer_for(tokenizer, 50).take(pairs, cap=1)
    assert [example.raw.origin.id for example in examples] == ["c"]
    assert left_out == {"a": "over_max_length", "b": "control_token_in_text", "d": "over_max_pairs"}


def test_a_mask_is_never_guessed(tokenizer):
    tokenizer.chat_template = CHAT_TEMPLATE.replace("in messages", "in messages[-1:]")
    assert renderer_for(tokenizer, 99).take([pair("a", "x", "y")], None)[1] == {
        "a": "template_rewrites_prompt"
    }


QWEN = (  # no generation markers, a default system message, and a newline after the end of a turn
    "{% if messages[0].role != 'system' %}<|start|>system\nBe kind.<|end|>\n{% endif %}"
    + CHAT_TEMPLATE
)
THINKING = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}<think> here is</think>{% endif %}"
    "{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n<think> he{% endif %}"
)


def test_one_end_of_turn_and_a_mask_without_markers(tokenizer):
    tokenizer.chat_template = QWEN
    chosen, _ = renderer_for(tokenizer, 99).render(pair("Hi", "Yes", "No")).sequences
    assert scored_text(tokenizer, chosen) == "Yes<|end|>\n"
    assert chosen.tokens.count(tokenizer.eos_token_id) == 3  # the system's, the user's and its own


def test_the_end_of_turn_is_trained_though_it_is_also_the_padding(tokenizer):
    assert tokenizer.pad_token_id == tokenizer.eos_token_id
    sides = renderer_for(tokenizer, 99).render(pair("Hi", "Yes", "No, not at all")).sequences
    pack = Pack(sides)
    for sequence in sides:
        assert [token for _, token in pack.predictions(sequence)].count(tokenizer.eos_token_id) == 1


def test_the_boundary_is_found_in_token_space(tokenizer):
    tokenizer.chat_template = THINKING
    renderer = renderer_for(tokenizer, 99)
    chosen, _ = renderer.render(pair("Hi", "Yes", "No")).sequences
    prompt = renderer.prompt([user("Hi")], 1)
    assert chosen.tokens[: len(prompt)] != prompt
    assert scored_text(tokenizer, chosen) == " here is</think>Yes<|end|>"


def test_a_prompt_s_length_is_in_tokens(tokenizer):
    expected = tokenizer("<|start|>user\nHi<|end|>\n<|start|>assistant\n").input_ids
    assert list(renderer_for(tokenizer, 99).prompt([user("Hi")], 1)) == expected


def test_a_template_that_omits_the_reply_is_refused(tokenizer):
    tokenizer.chat_template = (
        "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    )
    assert renderer_for(tokenizer, 99).take([pair("a", "x", "y")], None)[1] == {
        "a": "template_drops_text"
    }


def test_each_row_is_cut_alone_and_both_sides_keep_their_reply(tokenizer):
    history = [user("old " * 30), assistant("x"), user("new")]
    pairs = [
        pair("a", "x", "y"),
        replace(pair("b", "x", "y"), prompt=history),
        pair("c", "x", "y" * 30),
    ]
    examples, left_out = renderer_for(tokenizer, 24).take(pairs, None)
    assert [example.change for example in examples] == [None, "oldest_turns_cut"]
    assert left_out == {"c": "over_max_length"}
    for example in examples:
        assert [scored_text(tokenizer, sequence)[0] for sequence in example.sequences] == ["x", "y"]
    assert Scorer(tiny_model())(sequences_of(examples)).isfinite().all()


def test_placeholders_are_left_out_of_the_loss():
    tokenizer = tiny_tokenizer()
    example = pair("I am [PERSON_1].", "[PERSON_1], here is [EMAIL_12]", "No [x].")
    chosen, rejected = renderer_for(tokenizer, 200).render(example).sequences
    learned = [tokenizer.decode(list(compress(*sequence))) for sequence in (chosen, rejected)]
    assert [text.strip().replace(" <", "<") for text in learned] == [
        ", here is<|end|>",
        "No [x].<|end|>",
    ]


def test_a_long_chat_is_cut_in_a_few_tries_to_the_most_that_fits(monkeypatch):
    renderer, exchange = renderer_for(tiny_tokenizer(), 200), [user("Q?"), assistant("A.")]
    roomy = renderer_for(tiny_tokenizer(), 9999)
    endings = (roomy.prompt([*exchange * n, user("Q?")], 0) for n in range(30))
    longest = max((tokens for tokens in endings if len(tokens) <= 200), key=len)
    encode, texts = renderer._encode, []
    monkeypatch.setattr(renderer, "_encode", lambda text: texts.append(text) or encode(text))
    assert renderer.prompt([*exchange * 1000, user("Q?")], 0) == longest
    assert len(texts) <= 12
