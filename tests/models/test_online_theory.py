"""The identities that the comparison of online and offline training rests on."""

import runpy

import pytest
import torch

from support import ROOT

WORLD = runpy.run_path(str(ROOT / "benchmarks" / "online_vs_offline.py"))


def test_with_equal_classes_and_no_penalty_the_two_routes_agree():
    online, offline = WORLD["trial"](horizon=2, count=4000, simple=False, seed=0, penalty=0.0)
    assert online == pytest.approx(offline, abs=1e-3)


def test_soft_value_iteration_gives_the_optimum_that_enumeration_does():
    torch.manual_seed(0)
    rewards = torch.randn(4**3)
    levels, values = [], rewards
    for _ in range(3):
        levels.insert(0, values)
        values = values.view(-1, 4).logsumexp(1)
    torch.testing.assert_close(
        WORLD["policy_log_probs"](torch.cat(levels), 3), rewards.log_softmax(0)
    )
