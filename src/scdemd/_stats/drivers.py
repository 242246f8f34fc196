"""Which neighbourhoods go with a variable: a correlation over samples, and its false discovery rate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

    from .._diffusion import Diffusion
    from .design import Design

#: All cells share one null distribution, which is taken from this many.
_PROBES = 4096
#: Correlations are counted in bins that are even in Fisher's z, up to this one.
_BINS, _TOP = 2**13, 0.99999


def _bins(correlations: np.ndarray) -> np.ndarray:
    return (np.arctanh(np.minimum(np.abs(correlations), _TOP)) * (_BINS / np.arctanh(_TOP) / 1.01)).astype(
        int
    )


def _reaching(counts: np.ndarray) -> np.ndarray:
    """Return the share of a histogram in or above each bin."""
    return np.cumsum(counts[::-1])[::-1] / counts.sum()


def _correlations(
    operator: Diffusion, measures: sparse.csr_array, design: Design, t: int, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's correlation, and the probes' adjusted shares (samples by probes) of norm 1."""
    variable = design.basis[:, 0] * np.sign(design.basis[:, 0] @ design.variable[:, 0])
    products, squares, kept = np.zeros(measures.shape[1]), np.zeros(measures.shape[1]), []
    # Diffusion is linear, so the covariates can be taken out before it.
    for part, shares in operator.stream(measures, t, mixing=design.adjusted(np.eye(len(design))).T):
        products += shares @ variable[part].astype(shares.dtype)
        squares += np.einsum("ij,ij->i", shares, shares)
        kept.append(shares[probes].T)
    # What is left where all samples agree is rounding.
    norms = np.where(squares > 1e-12 * squares.mean(), np.sqrt(squares), np.inf)
    return (products / norms).clip(-1, 1), (np.vstack(kept) / norms[probes]).astype(np.float32)


def driver_scores(
    operator: Diffusion,
    measures: sparse.csr_array,
    design: Design,
    *,
    t: int,
    tested: np.ndarray,
    n_permutations: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the q-value of the cells `tested`, from the samples' shares after `t` steps."""
    rows = tested[np.argsort(operator.walk.position[tested])]
    probes = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PROBES)).astype(int)]
    scores, shares = _correlations(operator, measures, design, t, probes)
    scores, bins = scores[tested], _bins(scores[tested])

    def histogram(bases: np.ndarray) -> np.ndarray:
        return np.bincount(_bins(bases[:, 0].astype(np.float32) @ shares).ravel(), minlength=_BINS)[None]

    null = _reaching(design.over_permutations(histogram, n_permutations, seed)[1:].sum(axis=0))
    seen = _reaching(np.bincount(bins, minlength=_BINS))[: bins.max() + 1]
    # As in a p-value, the observed order counts as one of the permutations.
    rates = (n_permutations * null[: len(seen)] / seen + 1) / (n_permutations + 1)
    return scores, np.minimum.accumulate(rates).clip(max=1)[bins]
