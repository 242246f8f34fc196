"""Which cells a model's scores follow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

    from .._diffusion.operator import Diffusion

#: Enough to average over a few hundred cells, and too few to leave a small population.
_STEPS = 32
#: Random contrasts of the samples, from which a neighbourhood's variance is estimated to about a quarter.
_CONTRASTS = 31


def cell_scores(
    operator: Diffusion, measures: sparse.csr_array, scores: np.ndarray, nuisance: np.ndarray, seed: int
) -> np.ndarray:
    """Return, as cells by targets, the partial correlation of a score with a neighbourhood's share.

    It is over samples, given the columns of `nuisance`, which span a constant and the covariates.
    This is the model's pattern (Haufe et al., 2014). Its weights also mark cells that only cancel noise.
    Diffusion is linear, so only a few contrasts of the samples need to diffuse, however many they are.
    """
    n, width = scores.shape
    random = np.random.default_rng(seed).standard_normal((n, _CONTRASTS))
    contrasts = np.linalg.qr(np.column_stack([nuisance, scores, random]))[0][:, nuisance.shape[1] :]
    along = contrasts.T @ scores
    along /= np.linalg.norm(along, axis=0) + 1e-30
    # The random contrasts stand for all directions that the scores leave.
    weights = np.ones(len(along))
    weights[width:] = (n - nuisance.shape[1] - width) / max(len(along) - width, 1)
    products, squares = np.zeros((measures.shape[1], width)), np.full(measures.shape[1], 1e-300)
    for part, densities in operator.stream(measures, _STEPS, mixing=contrasts.T):
        products += densities @ along[part].astype(densities.dtype)
        squares += np.square(densities) @ weights[part].astype(densities.dtype)
    return (products / np.sqrt(squares)[:, None]).clip(-1, 1)
