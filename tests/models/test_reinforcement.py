"""PPO and GRPO: against TRL, closed forms, and rewards that misbehave."""

import math
from fractions import Fraction

import pytest
import torch
import trl
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from headwater.curation.questions import read_questions
from headwater.errors import InputError
from headwater.models.hub import locate
from headwater.models.policy.causal_model import KIND
from headwater.models.policy.recipes.catalogue import RECIPES
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.rendering import TokenizedSequence
from headwater.models.policy.scoring import Scorer
from headwater.models.policy.trainer import Trainer
from headwater.models.reinforcement.divergences import penalties
from headwater.models.reinforcement.objectives import (
    Critic,
    _features,
    clipped_losses,
    generalized_advantages,
    group_advantages,
)
from headwater.models.reinforcement.rewards import (
    EXACT,
    NUMBER,
    Reward,
    by_function,
    by_pattern,
    final_number,
)
from headwater.models.reinforcement.rollouts import Rollout
from headwater.models.reinforcement.trainer import RLTrainer, no_leaks
from headwater.models.tuning import make_trainable, trainable_weights
from headwater.records.examples import Origin, Reply
from headwater.settings.training import PolicySettings
from headwater.settings.user_code import UserCode
from headwater.storage.cache import Cache
from headwater.storage.intermediates import Intermediates
from support import ARCHITECTURES, DEVICE, assistant, shared_data, tiny_model, tiny_tokenizer, user


def example(question, answer="4"):
    return Reply(Origin(id=question, voters=(question,)), [user(question)], [assistant(answer)])


EXAMPLES = [example(f"Question {n}?") for n in range(8)]
LETTERS = Reward(lambda _, texts: [sum(map(str.islower, text)) for text in texts])


@pytest.fixture
def trainer(models):
    def make(device=DEVICE, report=lambda *_: None, intermediates=None, **settings):
        defaults = {
            "recipe": "grpo",
            "max_new_tokens": 4,
            "learning_rate": 0.02,
            "precision": "float32",
        }
        policy = PolicySettings(**defaults | settings)
        return Trainer(
            locate("chat", "", models), device, Cache(), policy, 0, report, intermediates
        )

    return make


def run(trainer, reward=LETTERS, leaks=no_leaks):
    context = RecipeContext(trainer, [], EXAMPLES, list, len, task_reward=reward, leaks=leaks)
    RECIPES[trainer.settings.recipe[0]](context)
    return context


def one_step(trainer, rollouts):
    """The loss of a step on these very samples. The adapter has moved from its reference."""
    rl_trainer = RLTrainer("grpo", trainer, [EXAMPLES[:1]], LETTERS, trainer.settings, 0)
    rl_trainer.sample = lambda _: rollouts
    perturb(trainer.tuned)
    return sum((losses.sum() for losses in rl_trainer.losses(0, 0)), torch.zeros(()))


def perturb(model):
    torch.manual_seed(1)
    for name, weight in trainable_weights(model).items():
        if "lora_B" in name:
            weight.data = 0.1 * torch.randn_like(weight)
    return model


def rollout(reply, reward, masked=False, prompt=(5, 6, 7)):
    return Rollout(
        TokenizedSequence((*prompt, *reply), (False,) * 3 + (True,) * len(reply)), reward, masked
    )


def test_grpo_s_gradient_is_trl_s_and_a_masked_reply_is_not_counted(trainer, tmp_path):
    """Thirty tokens, five of them masked: the loss is divided by 25."""
    lengths, rewards, masked = [10, 9, 6, 5], [1.0, 0.0, 0.5, 0.25], [False, False, False, True]
    replies = [[20 + 11 * row + index for index in range(n)] for row, n in enumerate(lengths)]
    ours = trainer(torch.device("cpu"), temperature=0.8, beta=0.3)
    one_step(ours, list(map(rollout, replies, rewards, masked))).backward()

    model = make_trainable(tiny_model(), KIND, PolicySettings(), 0)
    for module in model.modules():
        vars(module).pop("forward", None)  # PEFT's own, and not the fused one
    options = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}
    sizes = {"num_generations": 4, "per_device_train_batch_size": 4}
    config = trl.GRPOConfig(tmp_path, beta=0.3, temperature=0.8, **sizes, **options)
    trl_trainer = trl.GRPOTrainer(
        model, len, config, Dataset.from_list([{"prompt": "a"}]), None, tiny_tokenizer()
    )
    trl_trainer.current_gradient_accumulation_steps = 1
    ids = torch.tensor([values + [0] * (10 - len(values)) for values in replies])
    prompts, mask = torch.tensor([[5, 6, 7]] * 4), (ids > 0) * ~torch.tensor(masked)[:, None]
    whole, scores = torch.cat([prompts, ids], 1), torch.tensor(rewards)
    reference = (
        (tiny_model()(whole).logits[:, 2:-1] / 0.8).log_softmax(-1).gather(2, ids[..., None])
    )
    perturb(model)
    batch = {
        "prompt_ids": prompts,
        "prompt_mask": torch.ones_like(prompts),
        "completion_ids": ids,
        "completion_mask": mask.long(),
        "advantages": (scores - scores.mean()) / (scores.std() + 1e-4),
        "ref_per_token_logps": reference[..., 0].detach(),
        "num_items_in_batch": torch.tensor(25),
    }
    trl_trainer._compute_loss(model, batch).backward()
    expected = {name: weight.grad for name, weight in trainable_weights(model).items()}
    assert sum(values.abs().sum() for values in expected.values()) > 1
    actual = {name: weight.grad for name, weight in trainable_weights(ours.tuned).items()}
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


def test_a_wholly_masked_step_changes_nothing_and_says_so(trainer, caplog):
    context = run(policy := trainer(), leaks=lambda _, texts: [True] * len(texts))
    assert (policy.losses, context.metrics["leaking_share"]) == ([0.0, 0.0], 1.0)
    assert not any(
        w.any() for name, w in trainable_weights(policy.tuned).items() if "lora_B" in name
    )
    assert caplog.text.count("Every sample of a step is masked") == 1


@pytest.mark.parametrize("architecture", ["llama", "narrow window", "capped logits", "bloom"])
def test_token_scores_are_the_plain_softmax_at_that_temperature(architecture):
    model = tiny_model(**ARCHITECTURES[architecture][0]).to(DEVICE)
    sequence = rollout(range(10, 35), 0).sequence
    ids = torch.tensor(sequence.tokens, device=DEVICE)
    expected = (model(ids[None]).logits[0, 2:-1] / 0.7).log_softmax(-1)
    part, whole = (Scorer(model).read([sequence], 0.7, whole) for whole in (False, True))
    torch.testing.assert_close(whole.distributions, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(part.log_probs, expected[range(25), ids[3:]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "f"),
    {
        "kl": lambda x: x * x.log(),
        "forward_kl": lambda x: -x.log(),
        "js": lambda x: (x * (2 * x / (1 + x)).log() + (2 / (1 + x)).log()) / 2,
        "chi2": lambda x: (x - 1) ** 2,
        "tv": lambda x: (x - 1).abs() / 2,
        "alpha": lambda x: 4 * (1 - x.sqrt()),
    }.items(),
)
def test_a_penalty_s_expected_gradient_is_that_of_its_divergence(name, f):
    torch.manual_seed(0)
    logits, log_q = torch.randn(7, requires_grad=True), torch.randn(7).log_softmax(0)
    log_p = logits.log_softmax(0)
    [expected] = torch.autograd.grad(
        log_q.exp() @ f((log_p - log_q).exp()), logits, retain_graph=True
    )
    old, nothing = log_p.detach(), torch.zeros(7)
    losses = clipped_losses(log_p, old, nothing, penalties(name, old, log_q), 0.2)
    torch.testing.assert_close(torch.autograd.grad(old.exp() @ losses, logits)[0], expected)
    assert not penalties(name, log_q, log_q).abs().max() > 1e-7


def test_clipping_stops_gains_and_never_losses():
    live = torch.tensor([1.5, 1.5, 0.5, 0.5]).log().requires_grad_()
    losses = clipped_losses(
        live, torch.zeros(4), torch.tensor([1.0, -1, 1, -1]), torch.zeros(4), 0.2
    )
    assert losses.tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8])
    assert torch.autograd.grad(losses.sum(), live)[0].tolist() == pytest.approx([0, 1.5, -0.5, 0])


def test_generalized_advantages_are_a_mixture_of_n_step_returns():
    rewards, values = torch.randn(2, 5, generator=torch.manual_seed(0))
    returns = [
        [rewards[t:end].sum() + values[end:][:1].sum() for end in range(t + 1, 6)] for t in range(5)
    ]
    mixed = [
        sum(0.1 * 0.9**n * g for n, g in enumerate(n_step[:-1]))
        + 0.9 ** (len(n_step) - 1) * n_step[-1]
        for n_step in returns
    ]
    torch.testing.assert_close(
        generalized_advantages(rewards, values, 0.9), torch.stack(mixed) - values
    )


def test_the_critic_is_ridge_regression_that_favours_the_latest_batch():
    states, returns = torch.randn(40, 6, generator=torch.manual_seed(0)), torch.randn(40)
    critic = Critic(6, torch.device("cpu"))
    for part in (slice(25), slice(25, None)):
        critic.fit(states[part], returns[part])
    oracle = Ridge(fit_intercept=False).fit(_features(states), returns, [0.9] * 25 + [1] * 15)
    assert critic.values(states).numpy() == pytest.approx(
        oracle.predict(_features(states)), abs=1e-5
    )


def test_ties_and_missing_rewards_have_no_advantage():
    actual = group_advantages(torch.tensor([[2, 2, 2], [0, math.nan, 2], [math.nan] * 3]))
    assert actual.flatten().tolist() == pytest.approx(
        [0, 0, 0, -0.707, 0, 0.707, 0, 0, 0], abs=1e-3
    )


def test_routing_breaks_a_tie_in_full_unless_every_reply_failed(trainer):
    policy = trainer(routing_reward="smooth")
    grpo = RLTrainer("grpo", policy, [], LETTERS, policy.settings, 0)
    task = torch.tensor([[1.0, 1, 1], [0, 0, 0]])
    advantages = grpo.grpo_advantages(task, task + torch.tensor([-0.1, 0, 0.1]))
    assert advantages.flatten().tolist() == pytest.approx([-1, 0, 1, -0.1, 0, 0.1], abs=0.01)


def test_the_balance_loss_evens_out_the_experts(trainer):
    plain, balanced = (
        run(trainer(experts=4, routing_reward=variant, routing_weight=5, epochs=3)).metrics
        for variant in ("none", "loss")
    )
    assert balanced["last_routing_imbalance"] < plain["last_routing_imbalance"] / 2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"recipe": "ppo"},
        {"recipe": "ppo", "regularizer": "wasserstein", "routing_reward": "relative"},
    ],
    ids=str,
)
def test_the_reward_rises_and_a_killed_run_ends_at_the_same_weights(trainer, settings, tmp_path):
    settings, charted = settings | {"epochs": 6, "checkpoint_seconds": 0, "samples": 12}, {}
    whole = run(trainer(report=lambda metrics, step: charted.update({step: metrics}), **settings))
    assert whole.metrics["last_reward"] > 1.3 * whole.metrics["first_reward"]
    assert charted[1]["divergence"] == pytest.approx(0, abs=1e-6)
    assert charted[1]["entropy"] == pytest.approx(math.log(320), rel=0.1)

    def kill(_, step):
        if step == 5:  # for PPO, between two updates on one batch of samples
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(trainer(report=kill, intermediates=Intermediates(tmp_path), **settings))
    resumed = run(trainer(intermediates=Intermediates(tmp_path), **settings))
    if DEVICE.type == "cpu":
        assert (resumed.trainer.version, resumed.metrics) == (whole.trainer.version, whole.metrics)


def function(tmp_path, body):
    (tmp_path / "mine.py").write_text(f"def score(prompt, reply, answer):\n    {body}\n")
    return by_function(UserCode("mine.py:score", "policy.reward", tmp_path))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("{}['secret']", "raised KeyError at mine.py:2"),
        ("float('nan')", "returned nan"),
        ("None", "returned a NoneType"),
        ("'secret'", "returned a str"),
    ],
)
def test_a_sample_without_a_reward_is_left_out_and_too_many_stop_the_run(
    trainer, tmp_path, caplog, fault, message
):
    seldom = function(tmp_path, f"return {fault} if '3' in prompt[0]['content'] else len(reply)")
    assert run(trainer(), seldom).metrics["unscored_share"] == 1 / 8
    assert caplog.text.count(message) == 1
    with pytest.raises(InputError, match=f"Over half.*{message}") as raised:
        run(trainer(), function(tmp_path, f"return {fault}"))
    assert "secret" not in caplog.text + str(raised.value)


@pytest.mark.parametrize("recipe", ["ppo", "grpo"])
def test_rewards_that_all_tie_teach_nothing(trainer, recipe, caplog):
    context = run(
        policy := trainer(recipe=recipe, regularizer="none"), Reward(lambda _, t: [3.0] * len(t))
    )
    assert context.metrics["tied_share"] == 1
    assert not any(
        w.any() for name, w in trainable_weights(policy.tuned).items() if "lora_B" in name
    )
    assert caplog.text.count("rewards tie in every group") == 1


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("gone.py:score", "", "neither a .py file"),
        ("no.such.module:score", "", "neither a .py file"),
        ("mine.py:score", "\ndef (", "SyntaxError at mine.py:2"),
        ("mine.py:score", "score = 3", "no such function"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_explained(tmp_path, name, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        UserCode(name, "policy.reward", tmp_path).load()


@pytest.mark.parametrize(
    ("text", "number"),
    {
        "16 - 3 = <<16-3=13>>13\n#### 1,300": 1300,
        "#### 7 apples, for 2 people": 7,
        "It is 9-4": 4,
        "So she owes -$2.50.": -2.5,
        r"Thus \boxed{\frac{3}{4}} of 8": 0.75,
        "1,2,3": 3,
        "18.00": 18,
        "none": None,
    }.items(),
)
def test_the_final_number(text, number):
    assert final_number(text) == number


@given(
    st.integers(-(10**12), 10**12), st.text(max_size=30), st.sampled_from(["{}", "{:,}", "{}.0"])
)
def test_a_marked_number_is_found_after_any_text(number, text, spelling):
    assert final_number(f"{text} #### {spelling.format(number)}") == Fraction(number)


def test_every_gsm8k_answer_earns_its_own_reward_and_few_others():
    questions = read_questions(shared_data("gsm8k") / "test.jsonl", 0)
    examples = [question.as_example() for question in questions]
    finals = [row.reply[0]["content"].split("#### ")[1] for row in examples]
    replies = [f"The answer is {int(final.replace(',', ''))}." for final in finals]
    assert NUMBER.score(examples, replies) == EXACT.score(examples, finals) == [1.0] * len(examples)
    assert sum(NUMBER.score(examples[1:], replies[:-1])) < 0.05 * len(examples)


def test_a_pattern_checks_the_form_and_its_group_the_answer():
    examples, replies = [example("2+2?", "So it is\n#### 4")] * 3, ["A: 4", "A: 5", "4"]
    assert by_pattern(r"A: \d").score(examples, replies) == [1, 1, 0]
    assert by_pattern(r"A: (\d)").score(examples, replies) == [1, 0, 0]
    with pytest.raises(InputError, match="no regular expression"):
        by_pattern("(")
