"""Whether samples go with a variable: broadly, or in one neighbourhood."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .broad import BroadStatistic, over_scales
from .permutations import every_pvalue, pvalues
from .regression import Columns, Regression

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .permutations import PermutationTest

#: The shares of the error rate that go to the local test and to the distances. A rare population, or a
#: likeness beyond the shares' reach, stands out by far if it can be seen at all, so they need little.
_LOCAL, _DISTANCES = 0.2, 0.2


@dataclass(frozen=True)
class Pvalues:
    """The p-values of the broad test, the local test, and both together."""

    pval: float
    broad_pval: float
    local_pval: float


def _local(fit: Regression, values: np.ndarray, test: PermutationTest) -> np.ndarray:
    """Return, per permutation, the largest F-ratio of any column, as its logarithm."""
    from scipy.stats import rankdata

    columns, design = Columns.of(fit, values), test.units
    # One extreme value of a quantity would fit every column that its sample holds alone, so ranks stand in.
    is_quantity = (
        design.variable.shape[1] == 1 and design.factors is None and len(np.unique(design.variable)) > 2
    )

    def largest(stack: np.ndarray) -> np.ndarray:
        stack = rankdata(stack.round(9), axis=2) / len(design) if is_quantity else stack
        products, precisions = fit.project(stack, columns)
        return np.log1p((np.square(products).sum(axis=1) * precisions).max(axis=1))

    return test.run(largest)


def _of_distances(inner: np.ndarray, fit: Regression, test: PermutationTest) -> np.ndarray:
    """Return, per permutation, the broad statistic of the inner products that distances imply."""
    weighted = fit.root * test.pool(test.pool(inner).T) * fit.root[:, None]
    return test.run(BroadStatistic.of(fit, [weighted]))[:, 0]


def _either(pvals: np.ndarray, shares: np.ndarray) -> float:
    """Compare the least weighted p-value with its own permutations, which costs less power than a bound."""
    return float(pvalues(-np.log(pvals / shares[:, None]).min(axis=0)))


def shares_pvalues(
    by_scale: Sequence[np.ndarray],
    inner: np.ndarray,
    counts: np.ndarray,
    test: PermutationTest,
    noise: np.ndarray | None = None,
) -> Pvalues:
    """Test the shares of samples with these numbers of cells, and the inner products of their distances.

    Samples that share no neighbourhood, as tumours often do, are related by their distances alone. Those
    are biased by cell counts, so they are adjusted for any `noise` that goes with the variable.
    """
    scales, counts = [test.pool(values) for values in by_scale], test.pool_counts(counts)
    is_signed = test.units.basis.shape[1] == 1
    fit = (
        Regression.as_needed(test.units, scales[-1], counts)
        if is_signed
        else Regression.by_counts(test.units, counts)
    )
    products = [residuals @ residuals.T for residuals in map(fit.residuals, scales)]
    broad = over_scales(test.run(BroadStatistic.of(fit, products)))
    given = test.units if noise is None else test.units.given(test.pool(noise))
    is_free = given.basis.shape[1] and given.df_residual > 0
    far = _of_distances(inner, Regression(given, fit.weights), test) if is_free else np.zeros(len(broad))

    def local(weighted: Callable[[np.ndarray], Regression]) -> np.ndarray:
        return every_pvalue(np.max([_local(weighted(values), values, test) for values in scales], axis=0))

    nearby = local(lambda values: Regression.by_scatter(test.units, values, counts))
    if noise is not None:
        # Small samples all miss a sparse neighbourhood, so a finding must also hold by cell counts.
        nearby = np.maximum(nearby, local(lambda _: Regression(test.units, counts)))
    pvals = np.array([every_pvalue(broad), every_pvalue(far), nearby])
    shares = np.array([1 - _DISTANCES - _LOCAL, _DISTANCES, _LOCAL])
    found = _either(pvals, shares), _either(pvals[:2], shares[:2]), pvals[2, 0]
    return Pvalues(*(max(float(pval), test.least_pval) for pval in found))


def distances_pvalues(inner: np.ndarray, test: PermutationTest) -> Pvalues:
    """Test the inner products that distances imply, which allows no local test."""
    statistics = _of_distances(inner, Regression(test.units, np.ones(len(test.units))), test)
    pval = max(float(pvalues(statistics)), test.least_pval)
    return Pvalues(pval, pval, np.nan)
