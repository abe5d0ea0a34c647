"""Read builds that were recorded before the ledger had step versions and typed provenance.

The ledger is a hash chain, so an old entry is never rewritten. It is upgraded each time it is read.
The tables here describe what was stored then, and never change.
"""

from typing import Any

# Formats 1 and 2 identified a step by the hash of its source. These are the first digits of the
# hashes, in the last such release, of the steps whose output is that of their version 1.
_SAME_AS_VERSION_1 = {
    "18a12dc480d156d6", "1c2706e1c5f39f71", "2a2c9e3b43e20194", "2b4f6298f618c3a6",
    "35c4c65ece2a2331", "43236215a3551db4", "61e89ab52a1a818d", "6c258b6db210d5b5",
    "759482a58589e3cb", "7f5878fd99a330ba", "86e2683811fac44a", "962fc000208e81d0",
    "b427efad96f78216", "b45371644d3f9620", "c1c33657faa9ea68", "c935f898c4062baf",
    "c971d0a61370fdc6", "cd65369ebf17b1d8", "d44902799de5e792", "e75f0d235d2bc351",
    "f714cfaf8d898bc7",
}  # fmt: skip

# Those formats recorded no `ModelSpec`: the asset's name implied it.
_MODELS = {
    "reward_model": ("reward", "text-ranking", "A reward model, which scores a reply to a prompt"),
    "policy": ("policy", "text-generation", "A chat model tuned on feedback"),
    "agent_policy": ("agent", "text-generation", "A language agent, tuned on episodes"),
    "control_policy": ("control", "reinforcement-learning", "A policy for continuous actions"),
    "fair_reward": ("fair-reward", "classification", "A scorer held to treat two groups alike"),
    "federated_reward": ("federated-reward", "classification", "A scorer trained at several sites"),
    "elicitation": ("utility", "ranking", "One person's utility, learned from their choices"),
}


def upgrade_build(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored build in the present form."""
    if "step_version" in stored:
        return stored
    fingerprint, details = stored["recipe"], stored["details"]
    fingerprint["parameters"].pop("sql", None)  # the hash of the dbt project's source
    # An index from then lacks the rows' identities, so the step that wrote it must run again.
    has_index = "index" in stored["tables"]
    is_unchanged = fingerprint["code"][:16] in _SAME_AS_VERSION_1 and not has_index
    base = {
        "name": details.pop("base", None),
        "revision": details.pop("revision", None),
        "weights": details.pop("base_weights", None),
    }
    model = zip(("suffix", "task", "description"), _MODELS.get(stored["topic"], ()), strict=False)
    namespace = fingerprint["parameters"].get("namespace")
    return stored | {
        "step_version": 1 if is_unchanged else 0,
        "base": base if base["name"] else None,
        "parent": details.pop("parent", None),
        "carried_over": details.pop("adopted", False),
        "sources": dict.fromkeys(details.pop("tables", []), namespace),
        "model": dict(model) or None,
    }
