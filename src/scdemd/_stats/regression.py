"""Weighted least squares of many columns on one variable, under its permutations.

A sample with few cells, or from a more variable group, scatters more. If such samples gather in one group,
an unweighted statistic is far more variable than its permutations, and calls chance significant.
Weighting the samples by their scatter makes them alike again.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .design import RANK_TOLERANCE, orthonormal, span, without

if TYPE_CHECKING:
    from .design import Design

#: Units below this share of the median cell count weigh less, so that their noise drowns nothing.
_FULL_WEIGHT = 0.5
#: Below this weight it falls with the square of the count: the noise of a few cells all lands in a few
#: columns, where a weight in proportion would leave it as large as that of all other units together.
_SLIGHT_WEIGHT = 0.1
#: The p-value at which scatter counts as going with the variable.
_UNEQUAL = 0.05
#: Rounds in which the weights settle. More would let a trend favour one of two distant groups ever more.
_ROUNDS, _TREND_ROUNDS = 3, 2
#: No sample counts as more precise than this many typical ones, even if it fits exactly.
_MOST_WEIGHT = 100
#: The relative error of a sum in float32.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Regression:
    """A design with a weight per unit. Units of weight 0 are left out."""

    design: Design
    weights: np.ndarray

    @classmethod
    def by_counts(cls, design: Design, counts: np.ndarray) -> Regression:
        """Weight all units alike, but for those with few cells."""
        weights = np.minimum(counts / (_FULL_WEIGHT * np.median(counts[counts > 0])), 1)
        return cls(design, weights * np.minimum(weights / _SLIGHT_WEIGHT, 1))

    @classmethod
    def by_scatter(cls, design: Design, values: np.ndarray, counts: np.ndarray) -> Regression:
        """Weight each unit by its own scatter. The variable has no part in that, so a test stays exact."""
        fit = cls(design, counts.astype(float))
        for _ in range(_ROUNDS):
            fit = cls(design, (counts > 0) / fit._scatter(values) ** 2)
        if design.strata is None:
            return fit
        # Units stay in their strata. Favouring one would set an interaction apart from its permutations.
        means = np.bincount(design.strata, fit.weights) / np.bincount(design.strata, counts > 0).clip(1)
        return cls(design, fit.weights / means.clip(1e-300)[design.strata])

    @classmethod
    def as_needed(
        cls, design: Design, values: np.ndarray, counts: np.ndarray, *, always: bool = False
    ) -> Regression:
        """If scatter goes with the variable, or `always`, weight by its trend with that and the cell counts.

        The weights of single units are too noisy, and favour typical ones too much, to estimate an effect.
        """
        from scipy.special import stdtr

        fit = plain = cls.by_counts(design, counts)
        alike, used = cls(design, np.sign(counts)), counts > 0
        trends = span(np.column_stack([used, alike.direction, np.log(counts.clip(1))]))
        for _ in range(_TREND_ROUNDS):
            scatter = np.log(fit._scatter(values)) * used
            fit = cls(design, used * np.exp(-2 * trends @ (trends.T @ scatter)))
        column = Columns.of(alike, scatter[:, None])
        slope = alike.direction @ column.residuals
        t = (slope * np.sqrt(alike.precisions(slope**2, column.squares))).item()
        return fit if always or 2 * stdtr(alike.df_residual, -abs(t)) <= _UNEQUAL else plain

    def _scatter(self, values: np.ndarray) -> np.ndarray:
        """Return each unit's mean absolute residual over standardised columns, relative to the median."""
        # A unit that a covariate fits exactly has no residual, and its weight does not matter.
        free = (self.weights > 0) & (self.leverage < 1 - RANK_TOLERANCE)
        to_unit = np.where(free, self.root**2 * (1 - self.leverage), np.inf) ** -0.5
        size = np.abs(self.residuals(values))
        typical = (self.root**2 * to_unit).astype(np.float32) @ size
        scatter = to_unit * (size @ np.where(typical > _ROUNDING * typical.max(), typical, np.inf) ** -1)
        if not (middle := np.median(scatter[free]) if free.any() else 0):
            return np.ones(len(free))
        return np.where(free, scatter / middle, 1).clip(_MOST_WEIGHT**-0.5)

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

    def precisions(
        self, explained: np.ndarray, squares: np.ndarray, spent: np.ndarray | int = 0
    ) -> np.ndarray:
        """Return the inverse residual variance of columns with these squared norms; 0 if constant."""
        left = np.maximum(squares - explained, RANK_TOLERANCE * squares)
        return np.maximum(self.df_residual - spent, 0).astype(np.float32) / np.where(
            squares > 0, left, np.inf
        )

    def project(self, stack: np.ndarray, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns' products with each basis of a stack, and their precisions under it."""
        products = np.tensordot(self.bases(stack), columns.residuals, 1)
        if (factors := self.design.factors) is None:
            return products, self.precisions(np.square(products).sum(axis=1), columns.squares)
        # An interaction's model has its main effects too, so a permuted one must have its own. Else a column
        # that varies in one group only would fit the observed order better than it could any other.
        model = self.bases(np.hstack([stack, *(stack * factor for factor in factors.T)]))
        explained = np.square(np.tensordot(model, columns.residuals, 1)).sum(axis=1)
        spent = model.any(axis=2).sum(axis=1, keepdims=True) - stack.shape[1]
        return products, self.precisions(explained, columns.squares, spent)


@dataclass(frozen=True)
class Columns:
    """Values per unit: their weighted means, residuals on the covariates, and squared norms."""

    means: np.ndarray
    residuals: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, fit: Regression, values: np.ndarray) -> Columns:
        """Fit the covariates to units by columns."""
        residuals, means = fit.residuals(values), fit.averaging.astype(np.float32) @ values
        squares = np.einsum("ij,ij->j", residuals, residuals)
        # Where all units agree, what is left is rounding.
        squares[squares <= len(values) * np.square(_ROUNDING * means)] = 0
        return cls(means.astype(np.float32), residuals, squares)

    def every(self, part: slice) -> Columns:
        """Return a copy of some of the columns."""
        return Columns(self.means[part].copy(), self.residuals[:, part].copy(), self.squares[part].copy())
