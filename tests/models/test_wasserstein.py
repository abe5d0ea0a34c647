"""Sinkhorn's algorithm against POT and closed forms, and the penalty that is made of it."""

import numpy as np
import ot
import pytest
import torch

from headwater.models.reinforcement.divergences import penalties
from headwater.models.reinforcement.wasserstein import WassersteinPenalty, sinkhorn
from headwater.settings.training import Wasserstein

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(6, 3))
COSTS = ot.dist(POINTS, metric="euclidean")
P, Q = RANDOM.dirichlet(np.ones(6) * 3, 2)


def solve(p, q, epsilon, iterations=300):
    log_p, log_q, log_kernel = map(torch.tensor, (np.log(p), np.log(q), -COSTS / epsilon))
    log_u, log_v = sinkhorn(log_p, log_q, log_kernel, iterations)
    return (log_u[:, None] + log_kernel + log_v).exp().numpy(), epsilon * log_u.numpy()


def distance(p, q, epsilon):
    plan = ot.sinkhorn(p, q, COSTS, epsilon, stopThr=1e-14, numItermax=10**5)
    return (plan * COSTS).sum() + epsilon * (plan * (np.log(plan) - 1)).sum()


def test_the_plan_is_pot_s_and_its_cost_nears_the_exact_one():
    assert solve(P, Q, 0.5)[0] == pytest.approx(ot.sinkhorn(P, Q, COSTS, 0.5), abs=1e-8)
    gaps = [
        abs((solve(P, Q, e, 2000)[0] * COSTS).sum() - ot.emd2(P, Q, COSTS))
        for e in (0.5, 0.1, 0.02)
    ]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < 1e-3


def test_the_dual_variable_is_the_distance_s_gradient():
    step, dual = 1e-5 * (np.eye(6)[1] - np.eye(6)[4]), solve(P, Q, 0.5)[1]
    slope = (distance(P + step, Q, 0.5) - distance(P - step, Q, 0.5)) / 2e-5
    assert slope == pytest.approx(dual[1] - dual[4], abs=1e-7)


def test_a_kernel_without_geometry_gives_scaled_kl_and_an_entropy_bonus():
    expected = 1e-3 * (np.log(P) + 9 * np.log(P / Q))
    assert solve(P, Q, 1e-3, iterations=10)[1] == pytest.approx(expected)


def test_the_penalty_is_the_debiased_gradient_and_its_mean_the_sinkhorn_divergence():
    penalty = WassersteinPenalty(
        torch.tensor(POINTS), Wasserstein(cost="euclidean", epsilon=0.8, iterations=200)
    )

    def divergence(p):
        return (
            distance(p, Q, 0.8) - distance(p, p, 0.8) / 2 - distance(Q, Q, 0.8) / 2
        ) / penalty.unit

    log_p, log_q = (torch.tensor(probs).float().log().expand(6, 6) for probs in (P, Q))
    transport = penalty(log_p, log_q, torch.arange(6))
    step = 1e-5 * (np.eye(6)[1] - np.eye(6)[4])
    slope = (divergence(P + step) - divergence(P - step)) / 2e-5
    assert (transport.penalties[1] - transport.penalties[4]).item() == pytest.approx(
        slope, abs=2e-3
    )
    assert [transport.distances[0].item(), transport.penalties.numpy() @ P] == pytest.approx(
        [divergence(P)] * 2, abs=1e-3
    )
    assert transport.errors.max() < 1e-4
    assert penalty(log_q, log_q, torch.arange(6)).penalties.abs().max() < 2e-3


def test_a_synonym_costs_less_than_an_unrelated_word_where_kl_ties():
    torch.manual_seed(0)
    words = torch.randn(20, 32).repeat_interleave(2, 0) + 0.4 * torch.randn(40, 32)
    cat, kitten, table = 0, 1, 2
    reference = torch.full((2, 40), 0.01)
    reference[:, cat] = 0.61
    policy, sampled = reference.clone(), torch.tensor([kitten, table])
    policy[:, cat], policy[[0, 1], sampled] = 0.31, 0.31
    transport = WassersteinPenalty(words, Wasserstein(support=8))(
        policy.log(), reference.log(), sampled
    )
    assert 0 < 2 * transport.distances[0] < transport.distances[1]
    assert 0 < 2 * transport.penalties[0] < transport.penalties[1]
    assert (
        len(
            set(
                penalties(
                    "kl", policy[[0, 1], sampled].log(), reference[[0, 1], sampled].log()
                ).tolist()
            )
        )
        == 1
    )


@pytest.mark.parametrize(
    ("settings", "degenerate"),
    [({}, False), ({"cost": "euclidean", "epsilon": 0.01}, True), ({"epsilon": 50}, True)],
)
def test_the_scale_follows_the_embeddings_and_the_published_one_is_degenerate(settings, degenerate):
    torch.manual_seed(0)
    words = torch.randn(100, 32).repeat_interleave(3, 0) + 0.5 * torch.randn(300, 32)
    padded = torch.cat([words, words[:1].expand(30, 32)])
    for scale in (1, 40):
        assert (
            WassersteinPenalty(scale * padded, Wasserstein(**settings)).kernel()["degenerate"]
            == degenerate
        )
