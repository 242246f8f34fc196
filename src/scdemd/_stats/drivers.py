"""Which neighbourhoods of cells are more or less abundant with a variable."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .abundance import FDR, Reference, against_stable, log2_fold_changes, stable_share, t_statistics
from .design import without
from .regression import Columns, Regression

if TYPE_CHECKING:
    from .._diffusion import Diffusion
    from .permutations import PermutationTest

#: All cells share one null distribution, which is taken from this many, spread over the graph.
_NULL_CELLS = 4096
#: One in so many of those tells the stable cells' slope, which is sought anew in every permutation.
_STABLE_STRIDE = 8
#: A large type's cells pass or fail together, so by their number they would vouch for each other. Only this
#: share of the cells counts as discoveries, and so q <= 0.1 needs p <= 0.005.
_MOST_CREDIT = 0.05


@dataclass(frozen=True)
class Drivers:
    """Per cell: the correlation with the variable, its false discovery rate, and the fold change."""

    score: np.ndarray
    qval: np.ndarray
    log2fc: np.ndarray


@dataclass(frozen=True)
class Neighborhoods:
    """The regression of every cell's neighbourhood, and the whole columns of a few."""

    fit: Regression
    means: np.ndarray
    products: np.ndarray
    squares: np.ndarray
    some: Columns

    @classmethod
    def after(
        cls, operator: Diffusion, measures: sparse.csr_array, fit: Regression, n_steps: int, cells: np.ndarray
    ) -> Neighborhoods:
        """Diffuse the units' measures, a few at a time, and keep what the regression needs at `cells`."""
        in_order = cells[np.argsort(operator.walk.position[cells])]
        few = in_order[np.linspace(0, len(cells) - 1, min(len(cells), _NULL_CELLS)).astype(int)]
        # Diffusion is linear, so the weights and the covariates can come before it. Row 0 is the mean.
        mixing = np.vstack([fit.averaging, without(np.diag(fit.root), fit.nuisance)]) * len(cells)
        direction = np.append(np.float32(0), fit.direction)
        products, squares, kept = np.zeros(measures.shape[1]), np.zeros(measures.shape[1]), []
        for part, block in operator.stream(measures, n_steps, mixing=mixing):
            products += block @ direction[part]
            kept.append(block[few].T)
            if part.start == 0:
                means, block = block[:, 0].copy(), block[:, 1:]
            squares += np.einsum("ij,ij->i", block, block)
        squares[squares < 1e-10 * squares.mean()] = 0  # where all units agree, what is left is rounding
        some = Columns(means[few], np.vstack(kept)[1:].astype(np.float32), squares[few].astype(np.float32))
        return cls(fit, means[cells], products[cells], squares[cells], some)

    def against(self, reference: Reference, test: PermutationTest) -> Drivers:
        """Test every cell's change against that of the stable cells."""
        fit, stable = self.fit, reference.slopes(self.fit.direction[None]).item()
        t = (self.products - stable * self.means) * np.sqrt(fit.precisions(self.products**2, self.squares))
        credit = max(_MOST_CREDIT, test.least_pval / FDR)  # a small design cannot reach so low a p-value
        qval = test.qvalues(t, lambda bases: t_statistics(self.some, reference, bases), credit)
        log2fc = log2_fold_changes(fit, self.products, self.means, stable)
        return Drivers(t / np.sqrt(t**2 + fit.df_residual), qval, log2fc)


def driver_cells(
    operator: Diffusion,
    measures: sparse.csr_array,
    fit: Regression,
    test: PermutationTest,
    n_steps: int,
    stable: np.ndarray | None,
) -> tuple[np.ndarray, Drivers, str]:
    """Return the cells that the samples weigh, their results, and what their change is measured against.

    `stable` cells are known not to change.
    """
    cells = np.flatnonzero(np.bincount(measures.indices))
    units = test.design.averaging @ measures
    found = Neighborhoods.after(operator, units, fit, n_steps, cells)
    spaced = np.arange(len(found.some.means)) % _STABLE_STRIDE == 0
    return cells, *against_stable(
        lambda reference: found.against(reference, test),
        lambda drivers: stable_share(drivers.log2fc, drivers.qval),
        Reference.among(fit, found.some, spaced),
        None if stable is None else units @ stable,
    )
