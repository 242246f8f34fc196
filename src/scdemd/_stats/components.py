"""Principal components of samples, as linear maps that place new samples too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

#: The components are found on at most this many samples, and extended to the rest.
_MAX_LANDMARKS = 1500
#: An eigenvalue below this part of the largest is rounding.
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class View:
    """Numbers that describe each sample."""

    values: np.ndarray


@dataclass(frozen=True)
class Components(View):
    """`values = (features - mean) @ loadings`, with a total variance of one."""

    mean: np.ndarray
    loadings: np.ndarray


def landmarks(n: int) -> np.ndarray:
    """Return the rows on which work of quadratic cost or more is done."""
    return np.linspace(0, n - 1, min(n, _MAX_LANDMARKS)).round().astype(int)


def _unit_map(products: np.ndarray, n_components: int) -> np.ndarray:
    """Return the map from a sample's inner products with the landmarks to its components (Nystrom)."""
    products = products - products.mean(axis=0)
    values, vectors = linalg.eigh(products - products.mean(axis=1, keepdims=True), driver="evd")
    kept = np.flatnonzero(values > _RANK_TOLERANCE * np.abs(values).max())[::-1][:n_components]
    return vectors[:, kept] / (np.sqrt(values[kept]) * np.sqrt(values[kept].sum() / len(values)))


def principal_components(x: np.ndarray, scales: np.ndarray | float, n_components: int) -> Components:
    """Return the leading components of `x / scales`."""
    rows, scales = landmarks(len(x)), np.where(np.ptp(x, axis=0) > 0, scales, np.inf)
    mean = x[rows].mean(axis=0, dtype=float)
    scaled = (x[rows] - mean) / scales
    loadings = scaled.T @ _unit_map(scaled @ scaled.T, n_components) / scales[:, None]
    return Components((x - mean) @ loadings, mean, loadings)


def distance_components(squares: np.ndarray, n_components: int) -> Components:
    """Return the leading components of samples with these squared distances (classical scaling)."""
    rows = landmarks(len(squares))
    found = _unit_map(-squares[np.ix_(rows, rows)].astype(float), n_components)
    mean, loadings = squares[rows].mean(axis=0, dtype=float), np.zeros((len(squares), found.shape[1]))
    loadings[rows] = -found
    return Components((squares[:, rows] - mean[rows]) @ loadings[rows], mean, loadings)
