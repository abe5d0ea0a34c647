"""The server's side: question the sites, build the dictionary, and average their models."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from headwater.errors import InputError
from headwater.methods.federated_reward import calibration
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.methods.federated_reward.site import Message, Site
from headwater.progress import Progress, log
from headwater.stats.intervals import Floats

# Sends a question and a message to the named sites, and returns the answers that come back.
Transport = Callable[[str, Message, Collection[str]], Mapping[str, Message]]
Shapes = Mapping[str, tuple[int | None, ...]]  # None for a length that the site chooses


def in_process(sites: Mapping[str, Site]) -> Transport:
    return lambda question, message, names: {n: sites[n].answer(question, message) for n in names}


@dataclass
class Server:
    """Runs one federation, and drops from `active` each site that fails."""

    transport: Transport
    settings: FederatedRewardSettings
    active: list[str]
    report: Callable[[dict[str, float], int], None] = lambda *_: None
    members: dict[str, dict[str, Any]] = field(default_factory=dict)  # what each site contributed
    schema: dict[str, Any] = field(default_factory=dict)  # the features and classes of every site
    notes: list[str] = field(default_factory=list)

    def run(self) -> tuple[Floats, Floats]:
        """Return the weights, [features + 1, classes], and the sites' summed test counts."""
        with threadpool_limits(1):
            self._register_sites()
            basis, gamma = self._choose_basis()
            if self.settings.calibration != "none":
                self._share_geometry({"basis": basis, "gamma": np.array([gamma])})
            weights = self._train(basis.mean(0), 2 * np.sqrt(gamma))
        answers = self._gather("test", {"weights": weights}, {"counts": (2, weights.shape[1])})
        return weights, np.sum([answer["counts"] for answer in answers.values()], 0, float)

    def _register_sites(self) -> None:
        for name, answer in self._gather("hello", {}, {"about": (None,)}).items():
            try:
                about = json.loads(answer["about"].tobytes())
                rows, schema = int(about["rows"]), about["inputs"]
                [contribution] = re.findall("^[0-9a-f]{64}$", about["contribution"])
            except (ValueError, LookupError, TypeError):
                self._drop(name, "did not say what it holds")
                continue
            if rows <= 0:
                self._drop(name, f"has under {self.settings.min_cluster} distinct rows to train on")
            elif self.schema not in ({}, schema):
                raise InputError(
                    f"The sites {min(self.members)} and {name} differ in their columns, classes or"
                    " encoder. Give them the same federated_reward.features and other settings."
                )
            else:
                self.schema = schema
                self.members[name] = {"rows": rows, "contribution": contribution, "rounds": 0}
        self._require_min_sites()

    def _choose_basis(self) -> tuple[Floats, float]:
        """Return the basis points and the kernel's gamma, from the sites' noisy cluster centres."""
        shapes = {"centres": (None, self.schema["width"]), "spread": (1,)}
        answers = self._gather("anchors", {}, shapes).values()
        centres = np.vstack([answer["centres"] for answer in answers])
        labels = calibration.cluster(centres, calibration.BASIS_POINTS)
        basis = np.array([centres[labels == label].mean(0) for label in np.unique(labels)])
        # Skewed sites each see less spread than there is, so the spread between them is added.
        spread = np.median([answer["spread"] for answer in answers]) + basis.var(0).sum()
        return basis, 1 / max(float(spread), 1e-12)

    def _share_geometry(self, kernel: Message) -> None:
        (size, width), rank = kernel["basis"].shape, self.settings.components
        shapes: Shapes = {
            "centres": (None, width),
            "sizes": (None,),
            "variances": (None, rank),
            "directions": (None, rank, size),
        }
        answers = self._gather("geometry", kernel, shapes).values()
        arrays = (np.concatenate([answer[name] for answer in answers]) for name in shapes)
        dictionary = calibration.fuse(calibration.Patches(*arrays), 2 * calibration.SITE_PATCHES)
        self._gather("calibrate", kernel | vars(dictionary), {})

    def _train(self, centre: Floats, scale: float) -> Floats:
        """Run FedAvg on centred and scaled features, so that one learning rate suits any data."""
        weights = np.zeros((len(centre) + 1, len(self.schema["classes"])))
        progress = Progress("Federating", self.settings.rounds)
        for number in range(1, self.settings.rounds + 1):
            message = {"centre": centre, "scale": np.array([scale]), "weights": weights}
            answers = self._gather("train", message, {"weights": weights.shape})
            sizes = [self.members[name]["rows"] for name in answers]
            weights = np.average([answer["weights"] for answer in answers.values()], 0, sizes)
            update = float(np.linalg.norm(weights - message["weights"]))
            self.report({"update": update, "sites": len(answers)}, number)
            for name in answers:
                self.members[name]["rounds"] += 1
            progress.advance()
        return np.vstack([scale * weights[:-1], weights[-1] - scale * centre @ weights[:-1]])

    def _gather(self, question: str, message: Message, shapes: Shapes) -> dict[str, Message]:
        """Return the valid answers in order of name, so that timing cannot change the result."""
        answers = self.transport(question, message, tuple(self.active))
        for name in tuple(self.active):
            if name not in answers:
                is_first = question == "hello"
                self._drop(name, "never joined" if is_first else f"dropped out at `{question}`")
            elif not _is_valid(answers[name], shapes):
                self._drop(name, f"gave an unusable answer to `{question}`")
        self._require_min_sites()
        return {name: answers[name] for name in sorted(self.active)}

    def _drop(self, name: str, reason: str) -> None:
        self.active.remove(name)
        self.notes.append(f"The site {name} {reason}, and was left out.")
        log.warning(self.notes[-1])

    def _require_min_sites(self) -> None:
        if (count := len(self.active)) < (needed := self.settings.min_sites):
            problem = f"federated_reward.min_sites is {needed}, and {count} can take part."
            raise InputError(" ".join([problem, *self.notes]))


def _is_valid(answer: Message, shapes: Shapes) -> bool:
    """Return whether an answer has just these arrays, in these shapes, non-empty and finite."""
    if answer.keys() != shapes.keys():
        return False
    length = next((answer[name].shape[:1] for name in shapes if shapes[name][0] is None), ())
    return all(
        answer[name].shape == (length + shape[1:] if shape[0] is None else shape)
        and answer[name].size
        and np.isfinite(answer[name]).all()
        for name, shape in shapes.items()
    )
