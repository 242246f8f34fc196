"""Whether each cell type changed in abundance, and whether it changed in state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._diffusion import shares
from .._diffusion.shares import PROBES, choose_probes
from .abundance import Reference, against_stable, log2_fold_changes, stable_share, t_statistics
from .broad import BroadStatistic, over_scales
from .permutations import adjusted_pvalues, pvalues, standardized
from .regression import Columns, Regression

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._diffusion import Diffusion
    from .permutations import PermutationTest

#: A sample with fewer cells of a type says next to nothing about the type's state or genes.
MIN_CELLS = 3
#: A type is tested if this many units, and this share of all, have that many. For its state, the variable
#: must also differ among them, with so many on either side.
_MIN_UNITS, _MIN_SHARE = 3, 0.2
#: Each type gets this share of the probes of a whole run, so that a small one gets enough.
_PROBE_STRIDE = 4


@dataclass(frozen=True)
class TypeTests:
    """One of the two tests for every type; NaN where it is untested."""

    #: The log2 fold change in abundance, or the share of the variance in state.
    effect: np.ndarray
    pval: np.ndarray
    pval_adj: np.ndarray

    @classmethod
    def of(cls, tested: np.ndarray, effect: np.ndarray, statistics: np.ndarray, least: float) -> TypeTests:
        """Collect the effects of the `tested` types, and their statistics over the permutations."""
        values = np.full((3, len(tested)), np.nan)
        if tested.any():
            values[:, tested] = (
                effect,
                *(np.maximum(p(statistics), least) for p in (pvalues, adjusted_pvalues)),
            )
        return cls(values[0], values[1], values[2])


def _is_common(counts: np.ndarray) -> np.ndarray:
    return np.count_nonzero(counts, axis=0) >= max(_MIN_UNITS, _MIN_SHARE * len(counts))


def usable_counts(counts: np.ndarray, test: PermutationTest) -> np.ndarray | None:
    """Return the units' cells of a type, with 0 for too few; None if what is left cannot be compared."""
    pooled = test.pool_counts(counts * (counts >= MIN_CELLS))
    if not _is_common(pooled):
        return None
    fit, is_high = Regression.by_counts(test.units, pooled), test.units.basis[pooled > 0, 0] > 0
    fewest = min(int(np.sum(test.units.basis[:, 0] * sign > 0)) for sign in (1, -1))
    is_balanced = min(is_high.sum(), (~is_high).sum()) >= min(_MIN_UNITS, fewest)
    return pooled if is_balanced and fit.df_residual > 0 and fit.direction.any() else None


def abundance_tests(
    counts: np.ndarray, totals: np.ndarray, fit: Regression, test: PermutationTest, stable: np.ndarray | None
) -> tuple[TypeTests, str]:
    """Test the types' `counts`, out of the samples' `totals`, and say what they are measured against.

    `stable` counts cells known not to change.
    """
    columns = Columns.of(fit, test.pool(counts / totals[:, None]))
    tested = _is_common(test.pool(counts.astype(float))) & (counts.sum(axis=0) >= MIN_CELLS * _MIN_UNITS)

    def against(reference: Reference) -> TypeTests:
        # A type that is the majority by itself has a statistic of 0, but for rounding.
        statistics = np.abs(test.run(lambda bases: t_statistics(columns, reference, bases))).round(4)
        slope = reference.slopes(fit.direction[None]).item()
        log2fc = log2_fold_changes(fit, fit.direction @ columns.residuals, columns.means, slope)
        return TypeTests.of(tested, log2fc[tested], statistics[:, tested], test.least_pval)

    return against_stable(
        against,
        lambda found: stable_share(found.effect, found.pval_adj, columns.means),
        Reference.among(fit, columns, columns.means),
        None if stable is None else test.pool(stable / totals),
    )


def within_types(graph: sparse.csr_array, types: np.ndarray) -> sparse.csr_array:
    """Cut the edges between types, over which a neighbour's abundance would leak into a type's state."""
    cut = graph.copy()
    cut.data *= np.repeat(types, np.diff(graph.indptr)) == types[graph.indices]
    cut.eliminate_zeros()
    return cut


def state_shares(
    operator: Diffusion, measures: sparse.csr_array, types: np.ndarray, counts: np.ndarray
) -> list[list[np.ndarray]]:
    """Return, per type and scale, each sample's shares among its own cells of that type.

    No mass crosses between types on the operator's graph, so one diffusion serves them all.
    """
    cells = np.flatnonzero(np.bincount(measures.indices))
    cells = cells[np.argsort(operator.walk.position[cells])]
    probes = [choose_probes(cells[types[cells] == kind]) for kind in range(counts.shape[1])]
    stride = [min(_PROBE_STRIDE, 1 + len(own) // 512) for own, _ in probes]
    at, steps = (
        np.concatenate([own[::n] for own, n in zip(side, stride, strict=True)])
        for side in zip(*probes, strict=True)
    )
    found = shares(operator, measures, at, steps)
    # A sample's cells of the type, and the pooled ones, each get a mass of 1.
    to_type = counts.sum(axis=0) / len(cells) / counts.clip(1) / measures.data[measures.indptr[:-1], None]
    found *= to_type[:, types[at]].astype(np.float32)
    return [[found[:, (types[at] == kind) & (steps == t)] for t in PROBES] for kind in range(counts.shape[1])]


def state_tests(
    by_type: Sequence[Sequence[np.ndarray]], counts: np.ndarray, test: PermutationTest
) -> tuple[TypeTests, np.ndarray]:
    """Run the broad test within each type. Also return each sample's state, as samples by types."""
    states, tested = np.full(counts.shape, np.nan), np.zeros(len(by_type), bool)
    effects, statistics = [], []
    for kind, scales in enumerate(by_type):
        if (pooled := usable_counts(counts[:, kind], test)) is None:
            continue
        fit, present = Regression.by_counts(test.units, pooled), counts[:, kind] >= MIN_CELLS
        residuals = [fit.residuals(test.pool(values, present)) for values in scales]
        statistic = BroadStatistic.of(fit, [own @ own.T for own in residuals])
        statistics.append(standardized(over_scales(test.run(statistic))))
        # The products are centred without their diagonal, so chance explains nothing on average.
        effects.append(
            np.mean([fit.direction @ inner @ fit.direction / len(inner) for inner in statistic.centred])
        )
        states[present, kind] = _states(scales, residuals, fit, test)[present]
        tested[kind] = True
    return TypeTests.of(tested, np.array(effects), np.transpose(statistics), test.least_pval), states


def _states(
    scales: Sequence[np.ndarray], residuals: Sequence[np.ndarray], fit: Regression, test: PermutationTest
) -> np.ndarray:
    """Place each sample along the change that the other donors show, so that chance separates no groups."""
    donors = np.unique(test.units.donors, return_inverse=True)[1]
    own_donor = (test.design.averaging.sign().T @ donors).astype(int)
    total = np.zeros(len(own_donor))
    for values, own in zip(scales, residuals, strict=True):
        by_donor = sparse.csr_array((fit.direction, (donors, np.arange(len(donors))))) @ own
        # Shares average 1 over the pooled cells, whichever sample is left out.
        others = by_donor.sum(axis=0) - by_donor[own_donor]
        total += np.einsum("ij,ij->i", values - 1, others) / max(np.square(own).sum(), 1e-30)
    return total


def distance_shares(
    by_type: Sequence[Sequence[np.ndarray]], counts: np.ndarray, totals: np.ndarray, test: PermutationTest
) -> np.ndarray:
    """Return each type's share of the groups' difference in diffused mass, less what chance would give."""
    fit, sizes = Regression.by_counts(test.units, test.pool_counts(totals)), np.zeros(len(by_type))
    for kind, scales in enumerate(by_type):
        if (shares := np.hstack(scales)).size:
            columns = Columns.of(fit, test.pool(shares * (counts[:, kind] / totals)[:, None]))
            explained = np.square(fit.direction @ columns.residuals)
            sizes[kind] = np.sqrt(
                max(np.mean(explained - (columns.squares - explained) / fit.df_residual), 0)
            )
    return sizes / max(sizes.sum(), 1e-300)
