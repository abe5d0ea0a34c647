"""Preference elicitation after Eichelbeck et al. (OpenReview ra7CSHcVCv), with BoTorch.

A Gaussian process is fitted to comparisons, and the next question is the pair of real items whose
better one is expected to be best (EUBO). README.md lists the departures.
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
from numpy.random import Generator

from headwater.models.loading import one_thread, seeded
from headwater.models.serving.predictions import latent_points, utilities
from headwater.models.weights import Tensors
from headwater.stats.intervals import Floats

_CANDIDATE_PAIRS = 500
_VARIANCE = 16.0  # so that a clear preference can outweigh the noise, which is 1 on each item


class Utility:
    """A Gaussian process fitted to `comparisons`, [pairs, 2, features] with the chosen item first.

    Nothing else affects the fit, so a resumed session goes on exactly as an unbroken one would.
    """

    def __init__(self, space: Tensors, comparisons: Floats) -> None:
        self.gp: PairwiseGP | None = None
        items = comparisons.reshape(2 * len(comparisons), comparisons.shape[-1])
        latent, width = latent_points(space, items), space["projection"].shape[1]
        points, indices = np.unique(latent.round(9), axis=0, return_inverse=True)
        pairs, lengthscale = indices.reshape(-1, 2), 2 * np.sqrt(width)
        self.tensors = dict(space) | {
            "points": np.zeros((0, width)),
            "lengths": np.full(width, lengthscale),
            "variance": np.array([_VARIANCE]),
            "pulls": np.zeros(0),
            "shrinkage": np.zeros((0, 0)),
        }
        if len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
            # BoTorch warns of jitter, and of the limit on iterations.
            with seeded(0), one_thread(), warnings.catch_warnings(action="ignore"):
                self._fit(points, pairs, lengthscale)

    def predict(self, items: Floats) -> dict[str, Floats]:
        """Return each item's posterior mean as `utility`, and standard deviation as `spread`."""
        return utilities(self.tensors, items)

    def next_pair(self, items: Floats, excluded: Floats, rng: Generator) -> tuple[int, int] | None:
        """Return the indices of the best pair to ask about, or None if all are `excluded`."""
        count, seen = len(items), {frozenset(map(bytes, pair)) for pair in excluded}
        if count * (count - 1) <= 2 * _CANDIDATE_PAIRS:
            pairs = rng.permutation(np.transpose(np.triu_indices(count, 1)))
        else:
            pairs = rng.integers(count, size=(_CANDIDATE_PAIRS, 2))
        keys = (frozenset(map(bytes, items[pair])) for pair in pairs)
        pairs = pairs[[len(key) == 2 and key not in seen for key in keys]]
        if not len(pairs):
            return None
        best = self.expected_best(items[pairs]).argmax() if self.gp else 0
        first, second = rng.permutation(pairs[best])  # the likelier choice has no fixed side
        return int(first), int(second)

    def expected_best(self, pairs: Floats) -> Floats:
        """Return the expected utility of the better item in each of [pairs, 2, features]."""
        latent = torch.tensor(latent_points(self.tensors, pairs.reshape(-1, pairs.shape[-1])))
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            acquisition = AnalyticExpectedUtilityOfBestOption(self.gp)
            return np.asarray(acquisition(latent.reshape(len(pairs), 2, -1)))

    def _fit(self, points: Floats, pairs: Floats, length: float) -> None:
        """Fit the process, and keep its Laplace posterior as tensors that NumPy alone can serve."""
        rbf = RBFKernel(
            points.shape[1],
            lengthscale_prior=LogNormalPrior(np.log(length), 0.5),
            lengthscale_constraint=Interval(length / 20, length * 20, initial_value=length),
        )
        kernel = ScaleKernel(
            rbf,
            outputscale_prior=LogNormalPrior(np.log(_VARIANCE), 0.5),
            outputscale_constraint=Interval(0.1, 200, initial_value=_VARIANCE),
        )
        data = torch.tensor(points), torch.tensor(pairs)
        gp = PairwiseGP(*data, covar_module=kernel, consolidate_atol=0)
        evidence = PairwiseLaplaceMarginalLogLikelihood(gp.likelihood, gp).train()
        fit_gpytorch_mll_scipy(evidence, options={"maxiter": 8, "maxfun": 16})
        self.gp = gp.eval()
        with torch.no_grad():
            gp._update(gp.datapoints)  # the last point that the optimizer tried may not be its best
            hessian = gp.likelihood_hess
            system = torch.eye(len(hessian)) + hessian @ gp.covar
            fitted = {
                "points": gp.datapoints,
                "lengths": rbf.lengthscale[0],
                "variance": kernel.outputscale[None],
                "pulls": -gp.likelihood.negative_log_gradient_sum(gp.utility, gp.D),
                "shrinkage": torch.linalg.solve(system, hessian),
            }
        self.tensors |= {name: tensor.detach().double().numpy() for name, tensor in fitted.items()}
