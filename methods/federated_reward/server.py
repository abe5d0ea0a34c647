"""The server's side: it asks the sites, builds the dictionary, and averages their models."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from headwater.errors import InputError
from headwater.methods.federated_reward.geometry import Patches, cluster, fuse
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.methods.federated_reward.site import Message, Site
from headwater.progress import Progress, log
from headwater.stats.intervals import Floats

# Puts one question to some sites, and gives the answers of those that answered.
Ask = Callable[[str, Message, Collection[str]], Mapping[str, Message]]
Shapes = Mapping[str, tuple[int | None, ...]]  # None for the site's own count of clusters


def in_process(sites: Mapping[str, Site]) -> Ask:
    return lambda question, given, names: {n: sites[n].answer(question, given) for n in names}


@dataclass
class Server:
    ask: Ask
    settings: FederatedRewardSettings
    present: list[str]
    report: Callable[[dict[str, float], int], None] = lambda *_: None
    members: dict[str, dict[str, Any]] = field(default_factory=dict)  # what each contributed
    inputs: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def run(self) -> tuple[Floats, Floats]:
        """The weights, [features + 1, classes], and each class's held-out rows and right ones."""
        with threadpool_limits(1):
            self._greet()
            basis, gamma = self._agree_on_a_basis()
            if self.settings.calibration != "none":
                self._share_geometry({"basis": basis, "gamma": np.array([gamma])})
            weights = self._train(basis.mean(0), 2 * np.sqrt(gamma))
        tested = self._gather("test", {"weights": weights}, {"counts": (2, weights.shape[1])})
        return weights, sum(own["counts"] for own in tested.values()) + np.zeros((2, 1))

    def _greet(self) -> None:
        for name, answer in self._gather("hello", {}, {"about": (None,)}).items():
            try:
                about = json.loads(answer["about"].tobytes())
                rows, inputs = int(about["rows"]), about["inputs"]
                [contribution] = re.findall("^[0-9a-f]{64}$", about["contribution"])
            except (ValueError, LookupError, TypeError):
                self._drop(name, "did not say what it holds")
                continue
            if rows <= 0:
                self._drop(name, f"has under {self.settings.min_cluster} distinct rows to train on")
            elif self.inputs not in ({}, inputs):
                raise InputError(
                    f"The sites {min(self.members)} and {name} differ in their columns, classes or"
                    " encoder. Give them the same federated_reward.features and other settings."
                )
            else:
                self.inputs = inputs
                self.members[name] = {"rows": rows, "contribution": contribution, "rounds": 0}
        self._require_enough()

    def _agree_on_a_basis(self) -> tuple[Floats, float]:
        shapes = {"centres": (None, self.inputs["width"]), "spread": (1,)}
        answers = self._gather("anchors", {}, shapes).values()
        centres = np.vstack([own["centres"] for own in answers])
        found = cluster(centres, self.settings.basis)
        basis = np.array([centres[found == own].mean(0) for own in np.unique(found)])
        # Skewed sites each see less spread than there is, so that between them is added.
        spread = np.median([own["spread"] for own in answers]) + basis.var(0).sum()
        return basis, 1 / max(float(spread), 1e-12)

    def _share_geometry(self, shared: Message) -> None:
        (size, width), count = shared["basis"].shape, self.settings.components
        shapes: Shapes = {
            "centres": (None, width),
            "sizes": (None,),
            "variances": (None, count),
            "directions": (None, count, size),
        }
        answers = self._gather("geometry", shared, shapes).values()
        patches = Patches(*(np.concatenate([own[name] for own in answers]) for name in shapes))
        self._gather("calibrate", shared | vars(fuse(patches, 2 * self.settings.clusters)), {})

    def _train(self, centre: Floats, scale: float) -> Floats:
        """In coordinates that the basis gives, so that one learning rate suits any data."""
        weights = np.zeros((len(centre) + 1, len(self.inputs["classes"])))
        frame, progress = (
            {"centre": centre, "scale": np.array([scale])},
            Progress("Federating", self.settings.rounds),
        )
        for round_ in range(1, self.settings.rounds + 1):
            answers = self._gather(
                "train", frame | {"weights": weights}, {"weights": weights.shape}
            )
            shares = [self.members[name]["rows"] for name in answers]
            new = np.average([own["weights"] for own in answers.values()], 0, shares)
            self.report(
                {"update": float(np.linalg.norm(new - weights)), "sites": len(answers)}, round_
            )
            weights = new
            for name in answers:
                self.members[name]["rounds"] += 1
            progress.advance()
        return np.vstack([scale * weights[:-1], weights[-1] - scale * centre @ weights[:-1]])

    def _gather(self, question: str, given: Message, shapes: Shapes) -> dict[str, Message]:
        """By name, so that the result does not depend on who was quickest."""
        answers = self.ask(question, given, tuple(self.present))
        for name in tuple(self.present):
            if name not in answers:
                self._drop(
                    name, "never joined" if question == "hello" else f"dropped out at `{question}`"
                )
            elif not _fits(answers[name], shapes):
                self._drop(name, f"gave an unusable answer to `{question}`")
        self._require_enough()
        return {name: answers[name] for name in sorted(self.present)}

    def _drop(self, name: str, why: str) -> None:
        self.present.remove(name)
        self.notes.append(f"The site {name} {why}, and was left out.")
        log.warning(self.notes[-1])

    def _require_enough(self) -> None:
        if len(self.present) < self.settings.min_sites:
            raise InputError(
                f"federated_reward.min_sites is {self.settings.min_sites}, and {len(self.present)}"
                f" can take part.{''.join(f' {own}' for own in self.notes)}"
            )


def _fits(answer: Message, shapes: Shapes) -> bool:
    counts = {
        answer[name].shape[:1]
        for name, shape in shapes.items()
        if name in answer and shape[0] is None
    }
    count = next(iter(counts), (1,))
    return answer.keys() == shapes.keys() and all(
        answer[name].shape == (count + shape[1:] if shape[0] is None else shape)
        and answer[name].size
        and np.isfinite(answer[name]).all()
        for name, shape in shapes.items()
    )
