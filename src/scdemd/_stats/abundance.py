"""Change in abundance, measured against the cells that do not change.

Shares sum to one, so where one population falls, all others rise. A column's slope on the variable, over
its mean, is the same for all populations that only follow the others. That common slope is taken out, anew
in every permutation, so that its own error counts too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from .regression import Columns

if TYPE_CHECKING:
    from collections.abc import Callable

    from .regression import Regression

Found = TypeVar("Found")

#: What change is measured against where no majority of the cells is stable.
ALL_CELLS = "all cells"
#: A population that is absent from one group gets this fold change, as a power of two.
MAX_LOG2FC = 6
#: Slopes agree within about so many standard errors, and within this share of the mean however exact.
_AGREEING_ERRORS, _AGREEING_SLOPE = 1.5, 0.05
#: Enough starts that one lies among the stable cells, and enough steps from there.
_STARTS, _CLIMBS = 16, 3
#: Cells are stable unless they are called at this rate, and change by this many powers of two.
FDR, _CHANGED = 0.1, 0.4
#: With fewer stable cells than this share, another set of cells could as well be the majority.
_MAJORITY = 0.55


@dataclass(frozen=True)
class Reference:
    """The columns that may be stable, each divided by its mean, and the cells that each stands for."""

    fit: Regression
    residuals: np.ndarray
    sizes: np.ndarray

    @classmethod
    def among(cls, fit: Regression, columns: Columns, sizes: np.ndarray) -> Reference:
        """Take as stable the most cells that can have one slope."""
        used = (columns.means > 0) & (sizes > 0)
        return cls(fit, columns.residuals[:, used] / columns.means[used], sizes[used].astype(np.float32))

    @classmethod
    def known(cls, fit: Regression, abundance: np.ndarray) -> Reference:
        """Take as stable the cells of which the units have this share."""
        return cls.among(fit, Columns.of(fit, abundance[:, None]), np.ones(1))

    def slopes(self, directions: np.ndarray) -> np.ndarray:
        """Return the stable cells' relative slope along each direction, as a column: the slopes' mode.

        Each column votes with a Gaussian as wide as its own error, so that one which varies much between
        patients agrees with any slope. The mode is climbed from the best of a few columns' slopes.
        """
        slopes = directions @ self.residuals
        variances = (np.square(self.residuals).sum(axis=0) - slopes**2).clip(0) / max(self.fit.df_residual, 1)
        falloff = -0.5 / (_AGREEING_ERRORS**2 * variances + (_AGREEING_SLOPE * self.fit.unit) ** 2)

        def votes(centres: np.ndarray) -> np.ndarray:
            return self.sizes * np.exp(np.maximum(falloff * np.square(slopes - centres), -50))

        spaced = (np.arange(_STARTS) + 0.5) / _STARTS * self.sizes.sum()
        starts = slopes[:, np.unique(np.searchsorted(np.cumsum(self.sizes), spaced))]
        best = np.argmax([votes(start[:, None]).sum(axis=1) for start in starts.T], axis=0)
        mode = np.take_along_axis(starts, best[:, None], axis=1)
        for _ in range(_CLIMBS):
            mode = np.average(slopes, axis=1, weights=votes(mode), keepdims=True)
        return mode


def t_statistics(columns: Columns, reference: Reference, stack: np.ndarray) -> np.ndarray:
    """Return, per basis and column, how far the column's slope is from that of the stable cells."""
    products, precisions = reference.fit.project(stack, columns)
    stable = reference.slopes(reference.fit.bases(stack)[:, 0])
    return (products[:, 0] - stable * columns.means) * np.sqrt(precisions)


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


def stable_share(log2fc: np.ndarray, qvalues: np.ndarray, sizes: np.ndarray | None = None) -> float:
    """Return the share of the cells that a test leaves as unchanged."""
    return float(np.average(~((qvalues <= FDR) & (np.abs(log2fc) > _CHANGED)), weights=sizes))


def against_stable(
    test: Callable[[Reference], Found],
    unchanged: Callable[[Found], float],
    majority: Reference,
    known: np.ndarray | None,
) -> tuple[Found, str]:
    """Test against the cells of which the units have a `known` share, else a stable majority, else all.

    Also return which of the three it was.
    """
    fit = majority.fit
    if known is not None:
        return test(Reference.known(fit, known)), "given"
    if unchanged(found := test(majority)) >= _MAJORITY:
        return found, "majority"
    return test(Reference.known(fit, np.ones(len(fit.weights)))), ALL_CELLS
