"""A variable over samples, what it is adjusted for, and the permutations that its donors allow."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial, prod
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable

#: Columns are of about unit size, so a direction shorter than this is rounding.
RANK_TOLERANCE = 1e-6
#: Strata must hold this many units on average, and leave enough arrangements to reach p = 0.01.
_STRATUM_SIZE, _ARRANGEMENTS = 4, 200


def _orders(items: Iterable[Hashable]) -> int:
    """Return the number of distinct orders of some items."""
    counts = Counter(items)
    return factorial(counts.total()) // prod(map(factorial, counts.values()))


def span(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of these columns."""
    return linalg.orth(columns, RANK_TOLERANCE)


def without(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return columns less their projection on an orthonormal basis."""
    return values - basis @ (basis.T @ values)


def orthonormal(stack: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Return, for each set of rows in a stack, orthonormal rows that span what they add to `nuisance`.

    A single row keeps its sign, and one that adds nothing becomes zero.
    """
    rows = without(stack.reshape(-1, len(nuisance)).T, nuisance).T.reshape(stack.shape)
    inner = rows @ rows.mT
    values, vectors = np.linalg.eigh(inner) if len(rows[0]) > 1 else (inner[:, 0], np.ones_like(inner))
    return (vectors * np.where(values > RANK_TOLERANCE, values, np.inf)[:, None] ** -0.5).mT @ rows


@dataclass(frozen=True)
class Design:
    """Samples by columns of the variable and of the covariates, all of about unit size."""

    variable: np.ndarray
    covariates: np.ndarray
    #: Each sample's donor; without donors, each sample is its own.
    donors: np.ndarray
    #: Samples or donors are exchanged only within these groups, which may then differ in any way.
    strata: np.ndarray | None = None
    #: For an interaction, the columns of its two factors. They are among the covariates too.
    factors: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.donors)

    @cached_property
    def _donors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each donor's first sample, each sample's donor counted from 0, and each donor's size."""
        return np.unique(self.donors, return_index=True, return_inverse=True, return_counts=True)[1:]

    @cached_property
    def _stratum(self) -> np.ndarray:
        """Each donor's stratum. Those whose samples lie in several have one of their own."""
        first, donor, _ = self._donors
        strata = np.zeros(len(self), int) if self.strata is None else self.strata + 1
        return np.where(np.bincount(donor, strata != strata[first[donor]]), 0, strata[first])

    @cached_property
    def exchangeable(self) -> np.ndarray:
        """For each donor, a label of the donors whose place it may take."""
        first, _, sizes = self._donors
        if self.scheme == "within donors":
            return np.arange(len(first))
        return np.unique(self._stratum * (len(self) + 1) + sizes, return_inverse=True)[1]

    @cached_property
    def scheme(self) -> str:
        """What is permuted."""
        first, donor, _ = self._donors
        n_varying = len(set(donor[(self.variable != self.variable[first[donor]]).any(axis=1)]))
        if n_varying == 0:
            return "samples" if len(first) == len(self) else "between donors"
        return "within donors" if n_varying == len(first) else "within and between donors"

    @cached_property
    def averaging(self) -> sparse.csr_array:
        """Units by samples. The units are the donors if the variable is theirs, and else the samples."""
        _, donor, sizes = self._donors
        if self.scheme != "between donors":
            return sparse.eye_array(len(self), format="csr")
        return sparse.csr_array((1 / sizes[donor], (donor, np.arange(len(self)))))

    @cached_property
    def of_units(self) -> Design:
        """The design of the units. If it compares only within donors, it is adjusted for them too."""
        first, donor, _ = self._donors
        if self.scheme == "between donors":
            covariates = self.averaging @ self.covariates
            factors = None if self.factors is None else self.averaging @ self.factors
            return Design(self.variable[first], covariates, np.arange(len(first)), self._stratum, factors)
        return self.given(np.eye(len(first))[donor]) if self.scheme == "within donors" else self

    def stratified(self, factors: Iterable[np.ndarray]) -> Design:
        """Return the design with as many of these labels for strata as leave it enough to permute."""
        design = self
        for labels in factors:
            both = labels if design.strata is None else labels * len(self) + design.strata
            finer = replace(self, strata=np.unique(both, return_inverse=True)[1])
            units = finer.of_units
            if len(units) >= _STRATUM_SIZE * len(np.unique(both)) and units.n_arrangements >= _ARRANGEMENTS:
                design = finer
        return design

    def given(self, columns: np.ndarray) -> Design:
        """Return the design with more covariates."""
        return replace(self, covariates=np.column_stack([self.covariates, columns]))

    @cached_property
    def nuisance(self) -> np.ndarray:
        """An orthonormal basis of the constant and the covariates."""
        return span(np.column_stack([np.ones(len(self)), self.covariates]))

    def adjusted(self, values: np.ndarray) -> np.ndarray:
        """Return columns over the samples, less their fit by the covariates."""
        return without(values, self.nuisance)

    @cached_property
    def basis(self) -> np.ndarray:
        """An orthonormal basis of what the variable adds to the covariates; empty if it adds nothing."""
        vectors, values, axes = linalg.svd(self.adjusted(self.variable), full_matrices=False)
        return (vectors * np.copysign(1, axes[:, 0]))[:, values > RANK_TOLERANCE * np.sqrt(len(self))]

    @property
    def df_residual(self) -> int:
        """The degrees of freedom that are left."""
        return len(self) - self.nuisance.shape[1] - self.basis.shape[1]

    @cached_property
    def kinds(self) -> np.ndarray:
        """Label the samples whose rows of the basis are equal, so that exchanging them changes nothing."""
        return np.unique(self.basis.round(9) + 0.0, axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def n_arrangements(self) -> int:
        """The number of distinct permutations of a design of units."""
        by_donor, by_label = defaultdict(list), defaultdict(list)
        for donor, kind in zip(self._donors[1].tolist(), self.kinds.tolist(), strict=True):
            by_donor[donor].append(kind)
        for donor, own in by_donor.items():
            by_label[self.exchangeable[donor]].append(tuple(sorted(own)))
        return prod(map(_orders, [*by_donor.values(), *by_label.values()]))

    def sources(self, count: int, rng: np.random.Generator, scheme: str | None = None) -> np.ndarray:
        """Return, for each of `count` permutations, the sample whose value each sample takes."""
        first, donor, sizes = self._donors
        scheme = scheme or self.scheme
        if scheme == "between donors" or (scheme == "samples" and self.strata is None):
            return rng.permuted(np.tile(first, (count, 1)), axis=1)[:, donor]
        # Line the samples up by donor, and the donors by kind. Any two such lines match place by place.
        kinds = (self.exchangeable if scheme == self.scheme else sizes) * len(first)
        turn = rng.permuted(np.tile(np.arange(len(first)), (count, 1)), axis=1)
        lined_up = np.argsort((kinds + turn)[:, donor] + rng.random((count, len(self))) / 2)
        return lined_up[:, np.argsort(np.argsort(kinds[donor] + donor))]
