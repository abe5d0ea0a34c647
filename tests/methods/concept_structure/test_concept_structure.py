import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from headwater.methods.concept_structure import concepts
from headwater.methods.concept_structure.norms import read_norms
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.stats.jackknife import side_by_side
from headwater.storage.cache import Cache
from support import DEVICE, shared_data


@pytest.fixture(scope="module")
def chat(models):
    return CausalModel(locate("chat", "model", models), DEVICE, Cache())


def test_the_human_partitions_have_their_known_complexity():
    studies = read_norms(shared_data("concepts/human_concepts.csv"), None)
    found = {
        name: round(concepts.complexity(np.array([n.category for n in own])), 4)
        for name, own in studies.items()
    }
    assert found == {"Rosch1973": 3.0, "Rosch1975": 3.3188, "McCloskey1978": 4.1447}
    for name in ("Rosch1975", "McCloskey1978"):  # their scales run opposite ways
        birds = {own.item: own.typicality for own in studies[name] if "bird" in own.category}
        assert birds["eagle"] > birds["penguin"]


def test_distortion_is_inertia_and_has_its_limits():
    points = np.random.default_rng(0).normal(size=(32, 5))
    fitted = KMeans(4, random_state=0).fit(points)
    assert concepts.distortion(3 * points, fitted.labels_) == pytest.approx(
        9 * fitted.inertia_ / 32
    )
    limits = [
        (concepts.complexity(own), concepts.distortion(points, own))
        for own in (np.zeros(32), np.arange(32))
    ]
    assert np.ravel(limits) == pytest.approx([0, points.var(0).sum(), 5, 0])


def test_the_layer_that_holds_the_categories_is_found():
    random, categories = np.random.default_rng(0), np.repeat(np.arange(4), 30)
    typicality, names = random.random(120), np.eye(16)[categories]
    held = names + random.normal(0, 0.15, (120, 16)) * (1.2 - typicality[:, None])
    layers = np.stack([random.normal(size=(120, 16)), held, random.normal(size=(120, 16))])
    layers /= np.linalg.norm(layers, axis=-1, keepdims=True)
    found = side_by_side(
        {"": concepts.measure(layers, np.stack([names] * 3), categories, typicality, 1, 0)}, []
    )
    assert (found["peak_layer"], found["ami"], found["typicality"] > 0.7) == (
        1,
        pytest.approx(1),
        True,
    )
    assert (found["static_ami"], found["shuffled_ami"]) == pytest.approx((0, 0), abs=0.05)


def test_an_item_is_the_mean_of_its_own_tokens(chat):
    found = concepts.embed(chat.model, chat.tokenizer, ["zq", "a much longer item"])
    tokens = torch.tensor(chat.tokenizer("This is a zq. ").input_ids, device=DEVICE)
    assert chat.tokenizer.decode(tokens[-4:-2]) == "zq"
    states = chat.model(tokens[None], output_hidden_states=True).hidden_states
    expected = torch.nn.functional.normalize(torch.cat(states)[:, -4:-2].mean(1).float(), dim=-1)
    assert found[:, 0] == pytest.approx(
        expected.detach().cpu().numpy(), abs=1e-4 if DEVICE.type == "cpu" else 0.05
    )
