"""The views of a sample from which a model predicts. None of them has seen an outcome."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from .components import View, distance_components, principal_components

if TYPE_CHECKING:
    from collections.abc import Mapping

#: Components past these hold little but sampling noise, and the work per fold grows with their square.
_MAX_COMPONENTS = 256
#: A covariance is shrunk as if the sample had this many more cells, drawn from the pool.
_PRIOR_CELLS = 10
#: Added to the pooled correlations' eigenvalues, so that an axis which repeats others is not blown up.
_WHITENING_RIDGE = 1e-3
#: A marker that is zero in most cells has quantiles that barely differ between samples. Differences
#: below this part of the cells' own spread are not scaled up.
_SPREAD_FLOOR = 0.02
#: Variation below this part of the values' size is rounding, as the inputs are in single precision.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Profiles:
    """What is known of the samples, a row for each. Any part can be missing."""

    shares: np.ndarray | None
    #: The steps of diffusion behind each column of `shares`.
    steps: np.ndarray | None
    summaries: Mapping[str, np.ndarray]
    #: To the samples on which the model is fitted.
    distances: np.ndarray | None
    n_cells: np.ndarray | None


def _pooled_spreads(summaries: Mapping[str, np.ndarray]) -> np.ndarray:
    spreads = np.sqrt(np.square(summaries["spreads"]).mean(axis=0) + summaries["means"].var(axis=0))
    return np.where(spreads > _ROUNDING * spreads.max(), spreads, np.inf)


def _covariances(summaries: Mapping[str, np.ndarray]) -> np.ndarray:
    n, width = summaries["correlations"].shape
    lower = np.tril_indices(size := int(np.sqrt(2 * width)))
    matrices, spreads = np.empty((n, size, size)), summaries["spreads"][:, :size]
    matrices[:, *lower] = matrices[:, *lower[::-1]] = summaries["correlations"]
    return matrices * spreads[:, :, None] * spreads[:, None]


def whitening(summaries: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the map of the leading axes under which the pooled cells have unit covariance."""
    within = _covariances(summaries).mean(axis=0)
    means, spreads = summaries["means"][:, : len(within)], _pooled_spreads(summaries)[: len(within)]
    pooled = within + np.cov(means, rowvar=False, bias=True)
    values, vectors = linalg.eigh(pooled / np.outer(spreads, spreads))
    return (vectors / np.sqrt(values.clip(0) + _WHITENING_RIDGE)) @ vectors.T / spreads[:, None]


def _log_covariances(summaries: Mapping[str, np.ndarray], whiten: np.ndarray) -> np.ndarray:
    """Return coordinates in which distance is the log-Euclidean one between covariances."""
    n_cells = summaries["counts"].sum(axis=1, dtype=float)[:, None]
    values, vectors = np.linalg.eigh(whiten.T @ _covariances(summaries) @ whiten)
    logs = np.log((n_cells * values.clip(0) + _PRIOR_CELLS) / (n_cells + _PRIOR_CELLS))
    rows, columns = np.tril_indices(len(whiten))
    return ((vectors * logs[:, None]) @ vectors.mT)[:, rows, columns] * np.where(rows == columns, 1, 2**0.5)


def features(profiles: Profiles, whiten: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return, by view, the numbers in which the fitted model is linear."""
    found = {}
    if profiles.shares is not None:
        found["shares"] = found["populations"] = np.sqrt(profiles.shares.clip(0), dtype=np.float32)
    if whiten is not None and (summaries := profiles.summaries):
        logs = np.log(summaries["counts"] + 0.5, dtype=float)
        found["composition"] = logs - logs.mean(axis=1, keepdims=True)
        found["covariances"] = _log_covariances(summaries, whiten)
        found |= {name: summaries[name] for name in ("means", "quantiles")}
    if profiles.distances is not None:
        found["distances"] = profiles.distances
    if profiles.n_cells is not None:
        found["n_cells"] = np.log(profiles.n_cells[:, None], dtype=float)
    return found


def _column_scales(name: str, x: np.ndarray, profiles: Profiles) -> np.ndarray:
    """Return what each column is divided by: all markers count alike, and all scales of the shares."""
    if name in ("means", "quantiles"):
        spreads = _pooled_spreads(profiles.summaries)
        return x.std(axis=0) + _SPREAD_FLOOR * np.tile(spreads, x.shape[1] // len(spreads))
    if name == "shares" and profiles.steps is not None:
        scale = np.unique(profiles.steps, return_inverse=True)[1]
        return np.sqrt(np.bincount(scale, x.var(axis=0)) + _ROUNDING)[scale]
    return np.ones(x.shape[1])


def _view(name: str, x: np.ndarray, profiles: Profiles) -> View:
    if name == "populations":
        return View(x)
    if name == "distances":
        return distance_components(x, _MAX_COMPONENTS)  # minus an L1 distance is a kernel
    return principal_components(x, _column_scales(name, x, profiles), _MAX_COMPONENTS)


def views(profiles: Profiles, whiten: np.ndarray | None) -> dict[str, View]:
    """Return each view in its principal components, which make a fit cheap; but each probe on its own too."""
    return {name: _view(name, x, profiles) for name, x in features(profiles, whiten).items()}
