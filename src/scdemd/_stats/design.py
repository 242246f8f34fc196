"""A variable over samples, what it is adjusted for, and the permutations that its donors allow.

What is permuted is the variable's residual on the covariates, which is then adjusted again (the
method of Smith, or double semi-partialling). Unlike a shuffle of the distances' residuals, this also
works between donors that have different numbers of samples.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from .._parallel import ranges, thread_map

if TYPE_CHECKING:
    from collections.abc import Callable

_RANK_TOLERANCE = 1e-6


def _span(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of a constant and these columns."""
    return linalg.orth(np.column_stack([np.ones(len(columns)), columns]), _RANK_TOLERANCE)


def _without(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


@dataclass(frozen=True)
class Design:
    """Samples by columns of the variable and of the covariates, all of about unit size."""

    variable: np.ndarray
    covariates: np.ndarray
    #: Each sample's donor; without donors, each sample is its own.
    donors: np.ndarray

    def __len__(self) -> int:
        return len(self.donors)

    @cached_property
    def _donors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each donor's first sample, each sample's donor counted from 0, and each donor's size."""
        return np.unique(self.donors, return_index=True, return_inverse=True, return_counts=True)[1:]

    def _differs_within_donors(self, columns: np.ndarray) -> np.ndarray:
        first, donor, _ = self._donors
        return columns != columns[first[donor]]

    @cached_property
    def scheme(self) -> str:
        """What is permuted."""
        first, donor, _ = self._donors
        n_varying = len(set(donor[self._differs_within_donors(self.variable).any(axis=1)]))
        if n_varying == 0:
            return "samples" if len(first) == len(self) else "between donors"
        return "within donors" if n_varying == len(first) else "within and between donors"

    def given_donors(self) -> Design:
        """Return the design adjusted for its donors too, if it compares only within them."""
        if self.scheme != "within donors":
            return self
        first, donor, _ = self._donors
        return replace(self, covariates=np.column_stack([self.covariates, np.eye(len(first))[donor]]))

    @cached_property
    def nuisance(self) -> np.ndarray:
        """An orthonormal basis of the constant and the covariates."""
        return _span(self.covariates)

    def adjusted(self, values: np.ndarray) -> np.ndarray:
        """Return columns over the samples, less their fit by the covariates."""
        return _without(values, self.nuisance)

    @cached_property
    def basis(self) -> np.ndarray:
        """An orthonormal basis of what the variable adds to the covariates; empty if it adds nothing."""
        vectors, values, _ = linalg.svd(self.adjusted(self.variable), full_matrices=False)
        return vectors[:, values > _RANK_TOLERANCE * np.sqrt(len(self))]

    @property
    def df_residual(self) -> int:
        """The degrees of freedom that are left."""
        return len(self) - self.nuisance.shape[1] - self.basis.shape[1]

    def sources(self, count: int, rng: np.random.Generator, scheme: str | None = None) -> np.ndarray:
        """Return, for each of `count` permutations, the sample whose value each sample takes."""
        first, donor, sizes = self._donors
        scheme = scheme or self.scheme
        if "within" not in scheme:
            return rng.permuted(np.tile(first, (count, 1)), axis=1)[:, donor]
        # Line the samples up by donor, and the donors by size. Any two such lines match place by place.
        turn = np.tile(np.arange(len(first)), (count, 1))
        turn = turn if scheme == "within donors" else rng.permuted(turn, axis=1)
        lined_up = np.argsort((sizes * len(first) + turn)[:, donor] + rng.random((count, len(self))) / 2)
        return lined_up[:, np.argsort(np.argsort(sizes[donor] * len(first) + donor))]

    @cached_property
    def _residual(self) -> np.ndarray:
        """What is permuted. Between donors, it must stay constant within them."""
        if self.scheme != "between donors":
            return self.basis
        constant = ~self._differs_within_donors(self.covariates).any(axis=0)
        residual = _without(self.variable, _span(self.covariates[:, constant]))
        return residual @ np.linalg.lstsq(self.adjusted(residual), self.basis, _RANK_TOLERANCE)[0]

    def over_permutations(
        self, statistic: Callable[[np.ndarray], np.ndarray], n_permutations: int, seed: int
    ) -> np.ndarray:
        """Apply `statistic` to stacks of bases: first the observed one, then one per permutation."""
        residual, (n, df) = self._residual, self.basis.shape

        def permuted(part: slice) -> np.ndarray:
            sources = self.sources(part.stop - part.start, np.random.default_rng([seed, part.start]))
            moved = self.adjusted(residual[sources.T].reshape(n, -1)).reshape(n, -1, df).transpose(1, 2, 0)
            values, vectors = np.linalg.eigh(moved @ moved.mT)
            scale = np.where(values > _RANK_TOLERANCE, values, np.inf) ** -0.5
            return statistic((vectors * scale[:, None]).mT @ moved)

        parts = ranges(n_permutations, int(np.clip(2**21 // (n * df), 1, 125)))
        return np.concatenate(
            [statistic(self.basis.T[None]), *thread_map(permuted, parts, progress="permutations")]
        )

    def least_pval(self, n_permutations: int, seed: int) -> float:
        """Return the smallest p-value within reach: the share of permutations that change nothing."""
        return float(pvalues(self.over_permutations(explained(self.basis), n_permutations, seed).sum(axis=1)))


def explained(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the statistic that sums the squares which a basis explains in each column of `values`."""
    return lambda bases: np.square(np.tensordot(bases, values, 1)).sum(axis=1)


def pvalues(statistics: np.ndarray) -> np.ndarray:
    """Return the share of rows that reach the first, the observed one; ties count despite rounding."""
    return np.mean(statistics >= statistics[0] - 1e-9 * np.abs(statistics).max(axis=0) - 1e-20, axis=0)
