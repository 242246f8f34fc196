"""Permutation tests over samples or donors, and their p-values and false discovery rates.

What is permuted is the variable's residual on the covariates, which is then adjusted again (the
method of Smith, or double semi-partialling).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import ranges, thread_map
from .design import orthonormal

if TYPE_CHECKING:
    from collections.abc import Callable

    from .design import Design

#: Statistics that differ by less than this share of the largest are tied: they come from float32 products.
_TIED = 1e-5
#: Permutations per piece of work: enough for fast matrix products, and few enough to share among threads.
_BATCH, _BATCH_ENTRIES = 250, 2**21
#: A null distribution is counted in bins that are even in `arcsinh |t|`, up to a `t` that no null reaches.
_BINS, _LARGEST_T = 2**13, 1e3


@dataclass(frozen=True)
class PermutationTest:
    """A design, and how it is permuted. All its statistics see the same permutations."""

    design: Design
    n_permutations: int
    seed: int

    @property
    def units(self) -> Design:
        """The design of what is permuted: the samples, or the donors that they are averaged in."""
        return self.design.of_units

    def pool(self, values: np.ndarray, present: np.ndarray | None = None) -> np.ndarray:
        """Average rows of samples within units, over the samples that are `present`."""
        averaging = self.design.averaging
        if present is not None:
            averaging = averaging * present / (averaging @ present).clip(1e-300)[:, None]
        return averaging.astype(values.dtype) @ values

    def pool_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return the number of cells that would give each unit's mean its noise; 0 if it has none."""
        members = self.design.averaging.sign()
        return (members @ (counts > 0)) ** 2 / (members @ np.where(counts > 0, 1 / counts.clip(1), 0)).clip(
            1e-300
        )

    @cached_property
    def _enumerated(self) -> np.ndarray | None:
        """The sources of every other distinct arrangement, if there are at most `n_permutations`."""
        units = self.units
        if (total := units.n_arrangements) > self.n_permutations + 1:
            return None
        # Draws reach every arrangement under any scheme, and sorting them leaves no trace of their order.
        kinds, found, rng = units.kinds, units.kinds[None], np.random.default_rng(0)
        while len(found) < total:
            found = np.unique(np.vstack([found, kinds[units.sources(2 * total, rng)]]), axis=0)
        return np.unique(kinds, return_index=True)[1][found[(found != kinds).any(axis=1)]]

    def run(self, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `statistic` to stacks of bases: first the observed one, then one per permutation."""
        units, every = self.units, self._enumerated

        def permuted(part: slice) -> np.ndarray:
            rng = np.random.default_rng([self.seed, part.start])
            sources = units.sources(part.stop - part.start, rng) if every is None else every[part]
            return statistic(orthonormal(units.basis[sources].mT, units.nuisance))

        count = self.n_permutations if every is None else len(every)
        parts = ranges(count, int(np.clip(_BATCH_ENTRIES // units.basis.size, 1, _BATCH)))
        observed = statistic(units.basis.T[None])
        return np.concatenate([observed, *thread_map(permuted, parts, progress="permutations")])

    @cached_property
    def least_pval(self) -> float:
        """The smallest p-value within reach: the share of permutations that change nothing."""
        return float(pvalues(self.run(lambda bases: np.square(bases @ self.units.basis).sum(axis=(1, 2)))))

    def qvalues(
        self, observed: np.ndarray, null: Callable[[np.ndarray], np.ndarray], most_credit: float = 1
    ) -> np.ndarray:
        """Return the false discovery rate among the t-statistics at least as large as each `observed`.

        `null` gives the t-statistics of a fair subset of the columns, for a stack of bases. Calls beyond
        the share `most_credit` of all columns do not lower the bar for further ones.
        """

        def bins(t: np.ndarray) -> np.ndarray:
            return (np.arcsinh(np.minimum(np.abs(t), _LARGEST_T)) * (_BINS / np.arcsinh(_LARGEST_T))).astype(
                int
            )

        def count(bases: np.ndarray) -> np.ndarray:
            return np.append(np.bincount(bins(null(bases)).ravel(), minlength=_BINS + 1), len(bases))[None]

        def reaching(counts: np.ndarray) -> np.ndarray:
            return np.cumsum(counts[::-1])[::-1] / max(counts.sum(), 1)

        *_, n = counts = self.run(count)[1:].sum(axis=0)
        seen = reaching(np.bincount(own := bins(observed))).clip(max=most_credit)
        # As in a p-value, the observed order counts as one of the permutations.
        rates = (n * reaching(counts[:-1])[: len(seen)] / seen + 1) / (n + 1)
        return np.minimum.accumulate(rates).clip(self.least_pval, 1)[own]


def _tolerance(statistics: np.ndarray) -> np.ndarray:
    return _TIED * np.abs(statistics).max(axis=0) + 1e-20


def pvalues(statistics: np.ndarray) -> np.ndarray:
    """Return the share of rows that reach the first, the observed one; ties count despite rounding."""
    return np.mean(statistics >= statistics[0] - _tolerance(statistics), axis=0)


def every_pvalue(statistics: np.ndarray) -> np.ndarray:
    """Return the p-value that each permutation would have, if it were the observed one."""
    n = len(statistics)
    return (n - np.searchsorted(np.sort(statistics), statistics - _tolerance(statistics))) / n


def standardized(statistics: np.ndarray) -> np.ndarray:
    """Return each column as a z-score among its permutations; 0 if they all tie."""
    spread = statistics.std(axis=0)
    return (statistics - statistics.mean(axis=0)) / np.where(spread > _tolerance(statistics), spread, np.inf)


def adjusted_pvalues(statistics: np.ndarray) -> np.ndarray:
    """Return p-values that bound the chance of any false call among the columns (Westfall and Young)."""
    order = np.argsort(statistics[0])
    stepwise = pvalues(np.maximum.accumulate(statistics[:, order], axis=1))
    return np.maximum.accumulate(stepwise[::-1])[::-1][np.argsort(order)]
