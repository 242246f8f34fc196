"""A batch as a mixture of Student's t components, fitted by EM (Peel and McLachlan, 2000)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._graph import kmeans

#: A few components for each cell type, so that the shape of a type is not one blob.
_COMPONENTS = 24
#: Cells per component at least; fewer cannot tell a variance for each axis.
_CELLS = 40
#: Degrees of freedom. The tails must be heavy, since cytometry has wild values and batches fit loosely.
_FREEDOM = 8
#: A component's variances are drawn toward the mean of all components', as if by this many cells.
_PRIOR = 10
#: The least variance, as a share of the axis's own: zeros in cytometry would make a component a spike.
_FLOOR = 1e-3
#: Steps of EM from k-means. The fit is a yardstick, and need not converge.
_STEPS = 10
#: Log densities are cut off this far below a cell's largest, since denormal numbers are slow.
_NEGLIGIBLE = -30


@dataclass(frozen=True)
class Posterior:
    """What a mixture says of some cells. The matrices are components by cells."""

    #: Up to a constant that depends only on the dimension.
    log_density: np.ndarray
    responsibilities: np.ndarray
    #: The responsibilities, times the weight by which a t distribution discounts far cells.
    influence: np.ndarray


@dataclass(frozen=True)
class Mixture:
    """Components whose axes are independent. Each array has a row per component."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def _log_densities(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's log density at the cells, and the weight by which it discounts them."""
        precisions, n_dims = 1 / self.variances, x.shape[1]
        squared = precisions @ np.square(x).T - (2 * self.means * precisions) @ x.T
        squared += (np.square(self.means) * precisions).sum(axis=1, keepdims=True)
        stretch = 1 + np.maximum(squared, 0) / _FREEDOM
        logs = np.log(stretch) * (-(_FREEDOM + n_dims) / 2)
        logs += np.log(precisions).sum(axis=1, keepdims=True) / 2
        return logs, (1 + n_dims / _FREEDOM) / stretch

    def posterior(self, x: np.ndarray) -> Posterior:
        """Take the E step."""
        logs, discounts = self._log_densities(x)
        logs += np.log(self.weights + 1e-12)[:, None]
        peaks = logs.max(axis=0)
        shares = np.exp(np.maximum(logs - peaks, _NEGLIGIBLE))
        totals = shares.sum(axis=0)
        shares /= totals
        return Posterior(peaks + np.log(totals), shares, shares * discounts)

    def shares_of(self, x: np.ndarray, weights: np.ndarray, n_steps: int) -> np.ndarray:
        """Return the components' weights that suit some weighted cells, after steps of EM on those alone."""
        logs, shares = self._log_densities(x)[0], self.weights
        densities, mass = np.exp(np.maximum(logs - logs.max(axis=0), _NEGLIGIBLE)), weights / weights.sum()
        for _ in range(n_steps):
            shares = shares * (densities @ (mass.astype(x.dtype) / (shares @ densities)))
        return shares


def _least_variances(x: np.ndarray) -> np.ndarray:
    variances = x.var(axis=0)
    return _FLOOR * (variances + _FLOOR * variances.mean()) + 1e-20


def scatter(x: np.ndarray, influence: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return each component's weighted sum of squares around its mean, per axis."""
    totals = influence.sum(axis=1, keepdims=True)
    return np.maximum(influence @ np.square(x) + means * (totals * means - 2 * (influence @ x)), 0)


def _maximize(
    x: np.ndarray, responsibilities: np.ndarray, influence: np.ndarray, floor: np.ndarray
) -> Mixture:
    """Take the M step."""
    counts, totals = responsibilities.sum(axis=1), influence.sum(axis=1, keepdims=True) + 1e-12
    means = influence @ x / totals
    squares = scatter(x, influence, means)
    variances = (squares + _PRIOR * squares.sum(axis=0) / totals.sum()) / (totals + _PRIOR)
    return Mixture(counts / counts.sum(), means, variances + floor)


def fit_mixture(x: np.ndarray, rng: np.random.Generator) -> Mixture:
    """Fit as many components as the cells can bear."""
    labels = kmeans(x, int(np.clip(len(x) // _CELLS, 1, _COMPONENTS)), rng).labels
    members, floor = (labels == np.arange(labels.max() + 1)[:, None]).astype(x.dtype), _least_variances(x)
    mixture = _maximize(x, members, members, floor)
    for _ in range(_STEPS):
        posterior = mixture.posterior(x)
        mixture = _maximize(x, posterior.responsibilities, posterior.influence, floor)
    return mixture


def featureless(x: np.ndarray, weights: np.ndarray) -> Posterior:
    """Describe weighted cells by one component: a cloud with their spread, and no other shape."""
    weights, floor = weights.astype(x.dtype)[None], _least_variances(x)
    influence = weights * _maximize(x, weights, weights, floor).posterior(x).influence
    return _maximize(x, weights, influence, floor).posterior(x)
