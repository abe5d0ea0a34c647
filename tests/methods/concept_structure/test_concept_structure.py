import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from headwater.methods.concept_structure import clustering
from headwater.methods.concept_structure.norms import read_norms
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.orchestration import InputError, Project
from headwater.stats.jackknife import comparison_metrics
from headwater.storage.cache import Cache
from support import DEVICE, EVALUATIONS, ROOT, configure, shared_data


@pytest.fixture(scope="module")
def chat(models):
    return CausalModel(locate("chat", "model", models), DEVICE, Cache())


def test_the_human_partitions_have_their_known_complexity():
    studies = read_norms(shared_data("concepts/human_concepts.csv"), None)
    complexity = {
        name: round(clustering.complexity(np.array([norm.category for norm in norms])), 4)
        for name, norms in studies.items()
    }
    assert complexity == {"Rosch1973": 3.0, "Rosch1975": 3.3188, "McCloskey1978": 4.1447}
    for name in ("Rosch1975", "McCloskey1978"):  # their scales run opposite ways
        birds = {norm.item: norm.typicality for norm in studies[name] if "bird" in norm.category}
        assert birds["eagle"] > birds["penguin"]


def test_distortion_is_inertia_and_has_its_limits():
    points = np.random.default_rng(0).normal(size=(32, 5))
    fitted = KMeans(4, random_state=0).fit(points)
    tripled = clustering.distortion(3 * points, fitted.labels_)
    assert tripled == pytest.approx(9 * fitted.inertia_ / 32)
    limits = [
        (clustering.complexity(labels), clustering.distortion(points, labels))
        for labels in (np.zeros(32), np.arange(32))
    ]
    assert np.ravel(limits) == pytest.approx([0, points.var(0).sum(), 5, 0])


def test_a_cluster_s_entropy_is_renyi_s_of_its_singular_values():
    points = np.vstack([np.eye(8), np.random.default_rng(0).normal(size=(5, 8))])
    shares = np.linalg.svdvals(points[8:]) ** 2 / np.square(points[8:]).sum()
    expected = (3 - np.log2(np.square(shares).sum())) / 2
    assert clustering.cluster_entropy(points, np.arange(13) >= 8) == pytest.approx(expected)


def test_the_layer_that_holds_the_categories_is_found():
    rng, categories = np.random.default_rng(0), np.repeat(np.arange(4), 30)
    typicality, names = rng.random(120), np.eye(16)[categories]
    planted = names + rng.normal(0, 0.15, (120, 16)) * (1.2 - typicality[:, None])
    layers = np.stack([rng.normal(size=(120, 16)), planted, rng.normal(size=(120, 16))])
    layers /= np.linalg.norm(layers, axis=-1, keepdims=True)
    results = clustering.measure(layers, np.stack([names] * 3), categories, typicality, 0)
    metrics = comparison_metrics({"": results}, [])
    assert (metrics["peak_layer"], metrics["ami"]) == (1, pytest.approx(1))
    assert metrics["typicality"] > 0.7
    assert (metrics["static_ami"], metrics["shuffled_ami"]) == pytest.approx((0, 0), abs=0.05)


def test_an_item_is_the_mean_of_its_tokens(chat):
    vectors = clustering.embed(chat.model, chat.tokenizer, ["zq", "a much longer item"])
    tokens = torch.tensor(chat.tokenizer("This is a zq. ").input_ids, device=DEVICE)
    assert chat.tokenizer.decode(tokens[-4:-2]) == "zq"
    states = chat.model(tokens[None], output_hidden_states=True).hidden_states
    expected = torch.nn.functional.normalize(torch.cat(states)[:, -4:-2].mean(1).float(), dim=-1)
    tolerance = 1e-4 if DEVICE.type == "cpu" else 0.05
    assert vectors[:, 0] == pytest.approx(expected.detach().cpu().numpy(), abs=tolerance)


@pytest.mark.slow
def test_the_replayed_training_runs_from_the_base_to_the_candidate(project):
    table = EVALUATIONS["concept_structure"] | {"every_steps": 6, "models": ["candidate", "base"]}
    result = configure(project, {"concept_structure": table}).run("concept_structure")
    metrics = result["assets"]["concept_structure"]["metrics"]
    assert metrics["step_0.typicality"] == pytest.approx(metrics["base.typicality"], abs=1e-6)
    assert metrics["step_12.typicality"] == pytest.approx(metrics["typicality"], abs=1e-6)


def test_missing_reference_data_says_where_to_get_it(tmp_path):
    settings = {"concept_structure.norms": "absent", "concept_structure.models": "m"}
    with pytest.raises(InputError, match=r"\.md says where"):
        configure(Project.init(tmp_path, name="x"), settings).run()
    assert "CShani/human-concepts" in (ROOT / "methods/concept_structure/README.md").read_text()
