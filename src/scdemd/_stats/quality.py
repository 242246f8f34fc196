"""Samples that lie far from all others, or suspiciously close to one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .._graph import Neighbors

#: Enough neighbours that two or three outliers cannot vouch for each other.
OUTLIER_NEIGHBORS = 5
#: The median absolute deviation of a Gaussian, in standard deviations.
_MAD = 0.6745
#: Two draws from one population lie about as far apart as their noise, and hardly ever this much farther.
_WITHIN_NOISE = 1.2
#: Where many samples are that close to their nearest, as small ones are, only far closer pairs stand out.
_OF_TYPICAL = 0.75


def outlier_scores(neighbors: Neighbors) -> np.ndarray:
    """Return a robust z-score of each sample's mean distance to its nearest."""
    if neighbors.distances.shape[1] == 0:
        return np.zeros(len(neighbors.distances))
    isolation = neighbors.distances.mean(axis=1)
    middle = np.median(isolation)
    spread = np.median(np.abs(isolation - middle)) / _MAD
    return (isolation - middle) / max(spread, 0.01 * middle, 1e-300)


def near_duplicates(plain: np.ndarray, noise: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Flag samples whose plain distance to their `nearest` is only noise. NaN noise is never flagged."""
    ratios = plain / np.hypot(noise, noise[nearest])
    known = ratios[~np.isnan(ratios)]
    return ratios <= (min(_WITHIN_NOISE, _OF_TYPICAL * np.median(known)) if len(known) else 0)
