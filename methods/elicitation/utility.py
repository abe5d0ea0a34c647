"""A Gaussian process on comparisons, and the question whose better item is expected to be best.

After Eichelbeck et al. (OpenReview ra7CSHcVCv), with BoTorch. Questions are pairs of real items.
"""

import warnings

import numpy as np
import torch
from botorch.acquisition.preference import AnalyticExpectedUtilityOfBestOption
from botorch.models.pairwise_gp import PairwiseGP, PairwiseLaplaceMarginalLogLikelihood
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.constraints import Interval
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.priors import LogNormalPrior

from headwater.methods.elicitation.prior import Prior
from headwater.models.loading import one_thread, seeded
from headwater.models.serving.predictions import latent_points, utilities
from headwater.models.weights import Tensors
from headwater.stats.intervals import Floats

_CANDIDATES, _ITERATIONS = 500, 8
_VARIANCE = 16.0  # so that a clear preference can outweigh the noise, which is 1 on each item


class Utility:
    """It depends on the comparisons alone, so a resumed session goes on just as it would."""

    def __init__(self, space: Tensors, comparisons: Floats) -> None:
        """[comparisons, 2, features], with the chosen item first."""
        width = space["projection"].shape[1]
        self.gp: PairwiseGP | None = None
        latent = latent_points(
            space, comparisons.reshape(2 * len(comparisons), comparisons.shape[-1])
        )
        points, places = np.unique(latent.round(9), axis=0, return_inverse=True)
        pairs, length = places.reshape(-1, 2), 2 * np.sqrt(width)
        self.tensors = dict(space) | {
            "points": np.zeros((0, width)),
            "lengths": np.full(width, length),
            "variance": np.array([_VARIANCE]),
            "pulls": np.zeros(0),
            "shrinkage": np.zeros((0, 0)),
        }
        if len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
            with seeded(0), one_thread(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # on jitter, and on the limit of iterations
                self._fit(points, pairs, length)

    def of(self, items: Floats) -> dict[str, Floats]:
        return utilities(self.tensors, items)

    def ask(
        self, items: Floats, asked: Floats, random: np.random.Generator
    ) -> tuple[int, int] | None:
        """Two of these distinct items that are not among the `asked` pairs, if any are left."""
        count, done = len(items), {frozenset(map(bytes, pair)) for pair in asked}
        if count * (count - 1) <= 2 * _CANDIDATES:
            pairs = random.permutation(np.transpose(np.triu_indices(count, 1)))
        else:
            pairs = random.integers(count, size=(_CANDIDATES, 2))
        pairs = pairs[
            [
                len(own := frozenset(map(bytes, items[pair]))) == 2 and own not in done
                for pair in pairs
            ]
        ]
        if not len(pairs):
            return None
        best = self.promise(items[pairs]).argmax() if self.gp else 0
        first, second = random.permutation(pairs[best])  # the likelier one has no fixed side
        return int(first), int(second)

    def promise(self, pairs: Floats) -> Floats:
        """The expected utility of the better item, for [pairs, 2, features]."""
        latent = latent_points(self.tensors, pairs.reshape(-1, pairs.shape[-1])).reshape(
            len(pairs), 2, -1
        )
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.asarray(AnalyticExpectedUtilityOfBestOption(self.gp)(torch.tensor(latent)))

    def _fit(self, points: Floats, pairs: Floats, length: float) -> None:
        shape = RBFKernel(
            points.shape[1],
            lengthscale_prior=LogNormalPrior(np.log(length), 0.5),
            lengthscale_constraint=Interval(length / 20, length * 20, initial_value=length),
        )
        kernel = ScaleKernel(
            shape,
            outputscale_prior=LogNormalPrior(np.log(_VARIANCE), 0.5),
            outputscale_constraint=Interval(0.1, 200, initial_value=_VARIANCE),
        )
        gp = PairwiseGP(
            torch.tensor(points), torch.tensor(pairs), covar_module=kernel, consolidate_atol=0
        )
        evidence = PairwiseLaplaceMarginalLogLikelihood(gp.likelihood, gp).train()
        fit_gpytorch_mll_scipy(
            evidence, options={"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS}
        )
        self.gp = gp.eval()
        with torch.no_grad():
            gp._update(
                gp.datapoints
            )  # the last point that the optimizer tried need not be its best
            curvature = gp.likelihood_hess
            found = {
                "points": gp.datapoints,
                "lengths": shape.lengthscale[0],
                "variance": kernel.outputscale[None],
                "pulls": -gp.likelihood.negative_log_gradient_sum(gp.utility, gp.D),
                "shrinkage": torch.linalg.solve(
                    torch.eye(len(curvature)) + curvature @ gp.covar, curvature
                ),
            }
        self.tensors |= {name: own.detach().double().numpy() for name, own in found.items()}


def imagined(prior: Prior, items: Floats, count: int, random: np.random.Generator) -> Floats:
    """Comparisons of random items, each decided by its own draw from the prior."""
    pairs = items[random.integers(len(items), size=(count, 2))]
    leads = ((pairs[:, 0] - pairs[:, 1]) * prior.draw(count, random)).sum(1)
    return np.where(leads[:, None, None] >= 0, pairs, pairs[:, ::-1])
