"""Transport plans from POT, checked: a solver that fails raises and never returns a number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .graphs import kth_smallest

SolverName = Literal["exact", "sinkhorn", "gaussian", "unbalanced"]

#: Entropic widths: nearly exact for "sinkhorn"; for "unbalanced", a blur over a few neighbours.
_EPSILON = {"sinkhorn": 0.01, "unbalanced": 0.7}
#: Costs are cut off at this many entropic widths, where the kernel is negligible and far from underflow.
_WIDTHS = 150
#: POT's own cap is reached near 2,000 points a side; these are never reached by a sound problem.
_MAX_PIVOTS = 2_000_000_000
_MAX_SCALINGS = 20_000
#: The relative error that an entry of an unbalanced plan may have.
_TOLERANCE = 1e-3
#: Price of the marginals' divergence, and the largest gap that is free of charge, both in local costs.
_RIGIDITY = 0.5
_REACH = 6.0
#: The mean over this many closest counterparts is the gap of a point; one alone is too noisy.
_CLOSEST = 3
#: The rank of the neighbour whose cost is the local one.
_LOCAL_RANK = 5
#: Under relaxed marginals, other cells of the same kind take about this share of what exact copies do.
FULL_MATCH = 0.6


@dataclass(frozen=True)
class Gaussian:
    """The mean and covariance of weighted points."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, mass: np.ndarray) -> Gaussian:
        """Return the moments of points whose masses sum to 1."""
        mean = mass @ points
        centred = points - mean
        return cls(mean, (centred.T * mass) @ centred)

    def _paired(self, other: Gaussian) -> tuple[np.ndarray, ...]:
        """Return both means and covariances. The ridge keeps rounding from making an eigenvalue negative."""
        ridge = (1e-7 * np.trace(self.covariance + other.covariance) + 1e-100) * np.eye(len(self.mean))
        return self.mean, other.mean, self.covariance + ridge, other.covariance + ridge

    def distance(self, other: Gaussian) -> float:
        """Return the Bures-Wasserstein distance."""
        import ot

        return float(_finite(ot.gaussian.bures_wasserstein_distance(*self._paired(other))))

    def carry(self, points: np.ndarray, other: Gaussian) -> np.ndarray:
        """Apply the affine map that is optimal from this Gaussian to the other."""
        import ot

        linear, offset = ot.gaussian.bures_wasserstein_mapping(*self._paired(other))
        return _finite(points @ linear + offset)


@dataclass(frozen=True)
class Points:
    """One side of a transport problem."""

    mass: np.ndarray
    coords: np.ndarray


@dataclass(frozen=True)
class Solver:
    """A way to find a plan. `epsilon` is the entropic width, relative to the mean or the local cost."""

    name: SolverName
    epsilon: float | None = None

    def plan(self, source: Points, target: Points, cost: np.ndarray, local: float = 1.0) -> np.ndarray:
        """Return the plan. `local` is the cost between neighbours, which only "unbalanced" reads."""
        a, b, cost = source.mass, target.mass, _finite(cost).astype(np.float64, copy=False)
        if self.name == "exact":
            return _exact(a, b, cost)[0]
        if self.name == "gaussian":
            return _gaussian(source, target)
        epsilon = self.epsilon or _EPSILON[self.name]
        if self.name == "sinkhorn":
            return _sinkhorn(a, b, cost, epsilon)
        return _unbalanced(a, b, cost / local, epsilon)

    def capacity(self, side: Points, cost: np.ndarray, local: float) -> np.ndarray:
        """Return the mass that each point sends to a perfect counterpart, given the costs within its side."""
        return self.plan(side, side, cost, local).sum(axis=1) if self.name == "unbalanced" else side.mass


def local_cost(*within: np.ndarray) -> float:
    """Return the typical cost from a point to a near neighbour, given the costs within each side."""
    typical = np.mean([np.median(kth_smallest(cost, _LOCAL_RANK)) for cost in within])
    return float(max(typical, 1e-6 * max(cost.mean() for cost in within), 1e-30))


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "The transport cost is not finite. Remove extreme cells, or try another `manifold`."
        )
    return values


def _exact(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the optimal plan, and the sum `u_i + v_j` of the dual potentials.

    Minimises `<C, P>` over `P >= 0` with `P 1 = a` and `P^T 1 = b`, by the network simplex.
    """
    import ot

    scale = cost.max() or 1.0  # the simplex has an absolute tolerance
    plan, log = ot.emd(a, b, cost / scale, _MAX_PIVOTS, log=True, center_dual=False, check_marginals=False)
    if log["result_code"] != 1:
        raise RuntimeError("The exact solver found no optimal plan. Lower `n_landmarks`.")
    return plan, scale * (log["u"][:, None] + log["v"])


def _sinkhorn(a: np.ndarray, b: np.ndarray, cost: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the entropic plan (Cuturi, 2013).

    Minimises `<C, P> + w sum(P log P)` under the same marginals, with `w = epsilon * a^T C b`. Taking the
    exact potentials off `C` changes that by a constant, and keeps `exp(-C / w)` from underflowing.
    """
    import ot

    width = epsilon * (a @ cost @ b) or 1.0
    reduced = ((cost - _exact(a, b, cost)[1]) / width).clip(0, _WIDTHS)
    floored = a.clip(1e-30), b.clip(1e-30)
    plan = ot.sinkhorn(*floored, reduced, 1.0, numItermax=_MAX_SCALINGS, stopThr=1e-6, warn=False)
    if not np.abs(plan.sum(axis=0) - b).sum() + np.abs(plan.sum(axis=1) - a).sum() < 1e-4:
        raise RuntimeError(
            f"Sinkhorn did not converge with epsilon={epsilon:g}. Raise `epsilon`, or use solver='exact'."
        )
    return plan


def _unbalanced(a: np.ndarray, b: np.ndarray, cost: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the entropic plan with relaxed marginals, for a cost in units of the local one.

    Minimises `<C', P> + epsilon KL(P | a b^T) + rho KL(P 1 | a) + rho KL(P^T 1 | b)` (Chizat, Peyre,
    Schmitzer and Vialard, 2018), with `rho = _RIGIDITY` and `C'_ij = C_ij - (g_i + g_j) / 2`. The gap `g` is
    a point's mean cost to its closest counterparts, at most `_REACH`. Points that are each other's closest
    then match across a gap up to the reach, while a point whose counterparts have closer ones does not.
    """

    def gaps(rows: np.ndarray) -> np.ndarray:
        k = min(_CLOSEST, rows.shape[1])
        return np.partition(rows, k - 1, axis=1)[:, :k].mean(axis=1).clip(max=_REACH)

    reduced = np.minimum(cost - (gaps(cost)[:, None] + gaps(cost.T)) / 2, _WIDTHS * (epsilon + _RIGIDITY))
    return unbalanced_sinkhorn(a, b, reduced, epsilon, _RIGIDITY)


def unbalanced_sinkhorn(
    a: np.ndarray, b: np.ndarray, cost: np.ndarray, epsilon: float, rho: float
) -> np.ndarray:
    """Return `P_ij = a_i b_j exp((f_i + g_j - C_ij) / epsilon)` at the optimal potentials `f` and `g`.

    POT's solver stops when its last step is small, which at a small `epsilon` is far from the optimum. A
    sweep contracts the potentials by `k = rho / (rho + epsilon)` or better, so here what is still to go is
    bounded, by `k / (1 - k)` times the step. Potentials are absorbed into the kernel before it can
    overflow (Schmitzer, 2019).
    """
    damping = rho / (rho + epsilon)
    exponent, g = cost / -epsilon, np.zeros(len(b))  # all in units of epsilon
    absorbed = None
    for _ in range(_MAX_SCALINGS):
        if absorbed is None or np.abs(g - absorbed).max() > _WIDTHS / 3:
            absorbed, shifted = g, exponent + g
            peaks = shifted.max(axis=1)
            rows = _exp(shifted - peaks[:, None])
            shifted = exponent - damping * peaks[:, None]
            tops = shifted.max(axis=0)
            columns = _exp(shifted - tops)
        f = -damping * (peaks + np.log(rows @ (b * np.exp(g - absorbed))))
        g, before = -damping * (tops + np.log((a * np.exp(f + damping * peaks)) @ columns)), g
        if np.abs(g - before).max() * damping / (1 - damping) < _TOLERANCE:
            return (a * np.exp(f + peaks))[:, None] * rows * (b * np.exp(g - absorbed))
    raise RuntimeError(f"The unbalanced solver did not converge with epsilon={epsilon:g}. Raise `epsilon`.")


def _exp(exponent: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponent, -_WIDTHS, out=exponent), out=exponent)


def _gaussian(source: Points, target: Points) -> np.ndarray:
    """Round the closed-form map to a plan: the exact one from the mapped source to the target."""
    from scipy.spatial.distance import cdist

    start, end = (Gaussian.fit(side.coords, side.mass) for side in (source, target))
    cost = cdist(start.carry(source.coords, end), target.coords, "sqeuclidean")
    return _exact(source.mass, target.mass, cost)[0]
