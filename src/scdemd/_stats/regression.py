"""Weighted least squares of many columns on one variable, under its permutations.

A sample with few cells, or from a more variable group, scatters more. If such samples gather in one group,
an unweighted statistic is far more variable than its permutations, and calls chance significant.
Weighting each sample by its own scatter makes them alike again. The weights never see the variable, so
the test stays exact where the samples were alike to begin with.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .design import RANK_TOLERANCE, orthonormal, span, without

if TYPE_CHECKING:
    from .design import Design

#: The weights hardly change after this many rounds.
_ROUNDS = 3
#: No sample counts as more precise than this many typical ones, even if it fits exactly.
_MOST_WEIGHT = 100


@dataclass(frozen=True)
class Regression:
    """A design with a weight per unit. Units of weight 0 are left out."""

    design: Design
    weights: np.ndarray

    @classmethod
    def by_scatter(cls, design: Design, values: np.ndarray, counts: np.ndarray) -> Regression:
        """Weight each unit by the inverse square of its mean absolute residual, over standardised columns."""
        fit = cls(design, counts.astype(float))
        for _ in range(_ROUNDS):
            # A unit that a covariate fits exactly has no residual, and its weight does not matter.
            free = (fit.weights > 0) & (fit.leverage < 1 - RANK_TOLERANCE)
            to_unit = np.where(free, fit.root**2 * (1 - fit.leverage), np.inf) ** -0.5
            size = np.abs(fit.residuals(values))
            typical = (fit.root**2 * to_unit).astype(np.float32) @ size
            scatter = to_unit * (size @ np.where(typical > 1e-6 * typical.max(), typical, np.inf) ** -1)
            if not (middle := np.median(scatter[free]) if free.any() else 0):
                break
            relative = np.where(free, scatter / middle, 1).clip(_MOST_WEIGHT**-0.5)
            fit = cls(design, (counts > 0) / relative**2)
        return fit

    @cached_property
    def root(self) -> np.ndarray:
        """The roots of the weights, which then average 1."""
        return np.sqrt(self.weights / self.weights.mean())

    @cached_property
    def nuisance(self) -> np.ndarray:
        """An orthonormal basis of the weighted constant and covariates."""
        return span(self.root[:, None] * self.design.nuisance)

    @cached_property
    def leverage(self) -> np.ndarray:
        """How far each unit draws the covariates' fit to itself."""
        return np.square(self.nuisance).sum(axis=1)

    @property
    def df_residual(self) -> int:
        """The degrees of freedom that are left."""
        return np.count_nonzero(self.weights) - self.nuisance.shape[1] - self.design.basis.shape[1]

    @property
    def averaging(self) -> np.ndarray:
        """The factors of the weighted mean."""
        return self.weights / self.weights.sum()

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return weighted columns less their fit by the covariates, as float32."""
        centred = (values - self.averaging.astype(values.dtype) @ values).astype(np.float32, copy=False)
        centred *= self.root[:, None].astype(np.float32)
        return centred if self.nuisance.shape[1] == 1 else without(centred, self.nuisance.astype(np.float32))

    def bases(self, stack: np.ndarray) -> np.ndarray:
        """Return the weighted form of a stack of the variable's bases, as float32."""
        return orthonormal(stack * self.root, self.nuisance).astype(np.float32)

    @cached_property
    def direction(self) -> np.ndarray:
        """The weighted basis of a variable that has one column."""
        return self.bases(self.design.basis.T[None])[0, 0]

    @property
    def unit(self) -> float:
        """The product with `direction` of a column whose slope on the variable is 1."""
        return float(self.direction @ (self.root * self.design.variable[:, 0]))

    def t(self, effects: np.ndarray, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Return `effects` over their standard error, from the columns' products with a basis and norms."""
        left = np.maximum(squares - products**2, RANK_TOLERANCE * squares)
        return effects * np.sqrt(self.df_residual / np.where(squares > 0, left, np.inf))


def squared_norms(residuals: np.ndarray) -> np.ndarray:
    """Return each column's sum of squares, and 0 where all units agree but for rounding."""
    squares = np.einsum("ij,ij->j", residuals, residuals)
    return np.where(squares > 1e-10 * squares.mean(), squares, 0)
