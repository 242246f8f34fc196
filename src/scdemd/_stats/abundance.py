"""Change in abundance, measured against the cells that do not change.

Shares sum to one, so where one population falls, all others rise. A column's slope on the variable, over
its mean, is the same for all populations that only follow the others. That common slope is taken out, anew
in every permutation, so that its own error counts too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .regression import squared_norms

if TYPE_CHECKING:
    from .regression import Regression

#: A population that is absent from one group gets this fold change, as a power of two.
MAX_LOG2FC = 6
#: Cells are stable unless they are called at this rate, and change by this many powers of two.
_FDR, _CHANGED = 0.1, 0.4
#: With fewer stable cells than this share, another set of cells could as well be the majority.
_MAJORITY = 0.55


@dataclass(frozen=True)
class Columns:
    """Abundances, as their weighted means, their residuals (units by columns) and those's squared norms."""

    means: np.ndarray
    residuals: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, fit: Regression, values: np.ndarray) -> Columns:
        """Fit the covariates to abundances, which are units by columns."""
        residuals = fit.residuals(values)
        return cls((fit.averaging @ values).astype(np.float32), residuals, squared_norms(residuals))


@dataclass(frozen=True)
class Reference:
    """The columns that may be stable, each divided by its mean, and the cells that each stands for."""

    residuals: np.ndarray
    sizes: np.ndarray

    @classmethod
    def among(cls, columns: Columns, sizes: np.ndarray) -> Reference:
        """Take as stable the half of the cells whose slopes lie closest together."""
        used = (columns.means > 0) & (sizes > 0)
        return cls(columns.residuals[:, used] / columns.means[used], sizes[used])

    @classmethod
    def known(cls, fit: Regression, abundance: np.ndarray) -> Reference:
        """Take as stable the cells of which the units have this share."""
        return cls.among(Columns.of(fit, abundance[:, None]), np.ones(1))

    def slopes(self, directions: np.ndarray) -> np.ndarray:
        """Return the stable cells' relative slope along each direction: the mean of the shortest half."""
        slopes = directions @ self.residuals
        order = np.argsort(slopes, axis=1)
        slopes, shares = np.take_along_axis(slopes, order, 1), self.sizes[order] / self.sizes.sum()
        ends, (n, m) = np.cumsum(shares, axis=1), slopes.shape
        # Rows are laid end to end, two apart, so that one search serves them all.
        offsets = 2 * np.arange(n)[:, None]
        last = (
            np.searchsorted((ends + offsets).ravel(), ends - shares + 0.5 + 1e-9 + offsets) - offsets // 2 * m
        )
        widths = np.where(last < m, np.take_along_axis(slopes, last.clip(max=m - 1), 1) - slopes, np.inf)
        first = widths.argmin(axis=1)[:, None]
        inside = shares * ((np.arange(m) >= first) & (np.arange(m) <= np.take_along_axis(last, first, 1)))
        return ((inside * slopes).sum(axis=1) / inside.sum(axis=1)).astype(np.float32)[:, None]


def t_statistics(fit: Regression, columns: Columns, reference: Reference, stack: np.ndarray) -> np.ndarray:
    """Return, per basis and column, how far the column's slope is from that of the stable cells."""
    directions = fit.bases(stack)[:, 0]
    products = directions @ columns.residuals
    return fit.t(products - reference.slopes(directions) * columns.means, products, columns.squares)


def log2_fold_changes(fit: Regression, products: np.ndarray, means: np.ndarray, stable: float) -> np.ndarray:
    """Return the change against the stable cells: between two groups, or else per unit of the variable."""
    x = fit.design.variable[:, 0]

    def log2fc(relative: np.ndarray) -> np.ndarray:
        if not np.isin(x, (0, 1)).all():
            return relative / fit.unit / np.log(2)
        test, reference = (1 + relative / fit.unit * (value - fit.averaging @ x) for value in (1, 0))
        return np.log2(test.clip(1e-9) / reference.clip(1e-9))

    own = log2fc(products / np.where(means > 0, means, np.nan))
    return (own - log2fc(np.array(stable))).clip(-MAX_LOG2FC, MAX_LOG2FC)


def has_majority(log2fc: np.ndarray, qvalues: np.ndarray, sizes: np.ndarray | None = None) -> bool:
    """Tell whether a clear majority of the cells is stable."""
    return bool(np.average(~((qvalues <= _FDR) & (np.abs(log2fc) > _CHANGED)), weights=sizes) >= _MAJORITY)
