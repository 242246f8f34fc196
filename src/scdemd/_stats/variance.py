"""How much of the samples' variance a variable explains, and whether it goes with their spread."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .broad import adjusted_products
from .design import RANK_TOLERANCE, orthonormal, span
from .permutations import pvalues

if TYPE_CHECKING:
    from .design import Design
    from .permutations import PermutationTest


@dataclass(frozen=True)
class Effect:
    """The share of all variance that a variable adds to the covariates', and the pseudo-F (PERMANOVA)."""

    r2: float
    #: `r2` less what a random variable of the same kind would explain.
    r2_adj: float
    statistic: float


def effect(inner: np.ndarray, design: Design) -> Effect:
    """Return the size of a variable's effect on centred samples with these inner products.

    For independent samples, `r2_adj` is Ezekiel's adjustment of the partial R2, as a share of all variance.
    """
    n, df = design.basis.shape
    total = max(np.trace(inner), 1e-300)

    def held_by(basis: np.ndarray) -> float:
        return float(np.vdot(basis, inner @ basis))

    between, free = held_by(design.basis), total - held_by(design.nuisance)
    # A random variable lies where this one can: among the donors, within them, or anywhere.
    if design.scheme == "between donors":
        room = span(design.adjusted(design.averaging.toarray().T))
        chance = held_by(room) / room.shape[1]
    else:
        nuisance = design.of_units.nuisance
        chance = (total - held_by(nuisance)) / (n - nuisance.shape[1])
    within = free - between
    ratio = between / within if within > 1e-12 * total else np.inf if between > 0 else 0.0
    adjusted = (between - df * chance) / total * (1 + df / design.df_residual)
    return Effect(between / total, min(adjusted, between / total), ratio * design.df_residual / df)


def spread_pval(inner: np.ndarray, test: PermutationTest, noise: np.ndarray | None) -> float:
    """Test whether the units' distances to their fitted centres go with the variable, beyond their `noise`.

    The distances within a small group depend on each other, so each permutation fits its own centres.
    """
    inner = test.pool(test.pool(inner / max(np.abs(inner).max(), 1e-300)).T)
    nuisance = span(test.pool(test.design.nuisance))
    inner, held = adjusted_products(inner, nuisance).astype(np.float32), np.square(nuisance).sum(axis=1)
    given = test.units if noise is None else test.units.given(test.pool(noise))
    if not given.basis.shape[1]:
        return np.nan

    def statistic(bases: np.ndarray) -> np.ndarray:
        fitted = np.tensordot(bases.astype(np.float32), inner, 1)
        squares = np.diag(inner) + np.einsum("pki,pki->pi", bases, bases @ fitted.mT @ bases - 2 * fitted)
        # Units of a small group lie closer to its centre by chance, and one alone says nothing of spread.
        room = 1 - held - np.square(bases).sum(axis=1)
        free = room > RANK_TOLERANCE
        lengths = np.sqrt(squares.clip(0) / np.where(free, room, np.inf))
        lengths += ~free * (lengths.sum(axis=1) / free.sum(axis=1).clip(1))[:, None]
        scaled = orthonormal(lengths[:, None], given.nuisance)
        return np.square(orthonormal(bases, given.nuisance) @ scaled.mT).sum(axis=(1, 2))

    return float(pvalues(test.run(statistic)))
