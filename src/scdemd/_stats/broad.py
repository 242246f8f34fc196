"""The broad test: whether samples with like values of the variable are alike, over all their columns.

A sample's own noise and spread lie on the diagonal of the inner products. U-centring (Szekely and Rizzo,
Annals of Statistics 2014) takes that diagonal out, so neither can pass for a difference between groups.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.linalg import cg

from .design import without
from .permutations import standardized

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .regression import Regression

#: Up to this many degrees of freedom, products of pairs of basis vectors are cheaper than whole matrices.
_FEW_DF = 6


def adjusted_products(inner: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Return `M inner M`, where `M` takes out an orthonormal basis."""
    return without(without(inner, nuisance).T, nuisance)


def u_centred(inner: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Return `M (inner - diag(d)) M`, with the `d` that leaves its diagonal zero.

    The diagonal of `inner` then has no part in it. With only a constant as nuisance, this is U-centring.
    """
    squared = np.square(np.eye(len(inner)) - nuisance @ nuisance.T)
    own = np.diag(inner := adjusted_products(inner.astype(float), nuisance))
    centred = inner - adjusted_products(np.diag(cg(squared, own, rtol=1e-9, maxiter=200)[0]), nuisance)
    # Three samples or fewer leave nothing but rounding.
    return centred * (np.abs(centred).max() > 1e-5 * own.max()) / max(own.mean(), 1e-300)


@dataclass(frozen=True)
class BroadStatistic:
    """`sum(A U) / sqrt(sum(A^2 U^2))` per scale, for the variable's products `A` and the samples' `U`."""

    fit: Regression
    centred: list[np.ndarray]
    squared: list[np.ndarray]

    @classmethod
    def of(cls, fit: Regression, products: Sequence[np.ndarray]) -> BroadStatistic:
        """Prepare the statistic for the weighted units' inner products at each scale."""
        centred = [u_centred(inner, fit.nuisance).astype(np.float32) for inner in products]
        return cls(fit, centred, [np.square(inner) for inner in centred])

    def __call__(self, stack: np.ndarray) -> np.ndarray:
        """Return permutations by scales."""
        bases = self.fit.bases(stack)
        sums = [_quadratic(bases, inner) for inner in self.centred]
        if bases.shape[1] <= _FEW_DF:
            i, j = np.triu_indices(bases.shape[1])
            pairs = bases[:, i] * bases[:, j] * np.where(i == j, 1, np.sqrt(2)).astype(np.float32)[:, None]
            variances = np.array([_quadratic(pairs, inner) for inner in self.squared])
        else:
            squares = (np.square(basis.T @ basis) for basis in bases)
            variances = np.array([[np.vdot(own, inner) for inner in self.squared] for own in squares]).T
        return (sums / np.sqrt(np.where(variances > 0, variances, np.inf))).T


def _quadratic(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the sum of `row @ matrix @ row` over each set of rows."""
    return np.einsum("pki,pki->p", np.tensordot(stack, matrix, 1), stack)


def over_scales(statistics: np.ndarray) -> np.ndarray:
    """Give each scale the same say."""
    return standardized(statistics).sum(axis=1)
