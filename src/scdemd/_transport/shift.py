"""The translation that lays one batch on another, whatever their compositions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._graph import kmeans
from .graphs import squared_distances

if TYPE_CHECKING:
    from .solvers import Points

#: Steps from each start. The matching that follows refines the shift, so a rough one will do.
_STEPS = 8
#: Coarse clusters a side. Each pair of them gives a start, in case the compositions differ.
_CLUSTERS = 3
#: How fast a pair loses weight when either point has a closer partner, per radius.
_MUTUALITY = 4
#: A squared step below this share of the radius changes no pairing.
_CONVERGED = 1e-3
#: How strongly a shorter translation is preferred among those that fit about as well.
_PRIOR = 0.2


def _refine(source: Points, target: Points, shift: np.ndarray, radius: float) -> tuple[float, np.ndarray]:
    """Follow the mean step between closest points, led by the mutual ones. Return overlap and shift."""
    for _ in range(_STEPS):
        squared = squared_distances(source.coords + shift, target.coords)
        forward, backward = squared.argmin(axis=1), squared.argmin(axis=0)
        ahead, behind = squared[np.arange(len(forward)), forward], squared[backward, np.arange(len(backward))]
        push = source.mass * np.exp(_MUTUALITY * (behind[forward] - ahead) / radius)
        pull = target.mass * np.exp(_MUTUALITY * (ahead[backward] - behind) / radius)
        total = push @ (target.coords[forward] - source.coords) + pull @ (
            target.coords - source.coords[backward]
        )
        shift, before = (total / (push.sum() + pull.sum())).astype(np.float32), shift
        if np.square(shift - before).sum() < _CONVERGED * radius:
            break
    return source.mass @ np.exp(-ahead / radius) + target.mass @ np.exp(-behind / radius), shift


def mutual_weights(source: np.ndarray, target: np.ndarray, radius: float) -> np.ndarray:
    """Return 1 for each source point that is closest to its closest target, and less for those behind."""
    squared = squared_distances(source, target)
    return np.exp(_MUTUALITY * (squared.min(axis=0)[squared.argmin(axis=1)] - squared.min(axis=1)) / radius)


def find_shift(
    source: Points, target: Points, unmoved: np.ndarray, radius: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the best translation, of those that start from `unmoved`, the means and coarse clusters.

    `radius` is the squared distance within which two points count as overlapping.
    """
    ours, theirs = (kmeans(side.coords, _CLUSTERS, rng, n_iter=4).centres for side in (source, target))
    means = target.mass @ target.coords - source.mass @ source.coords
    starts = [unmoved, means, *(end - start for start in ours for end in theirs)]
    fits = [_refine(source, target, start.astype(np.float32), radius) for start in starts]
    return max(fits, key=lambda fit: fit[0] * (1 + np.square(fit[1] - unmoved).sum() / radius) ** -_PRIOR)[1]
