"""What the tests over samples share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _inputs, _stats, _store
from .._stats.abundance import ALL_CELLS

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData

    from .._inputs.variables import Term

_MAX_PERMUTATIONS = 1_000_000
#: The customary level, which a test should be able to reach.
_LEVEL = 0.05


def _strata(cohort: _store.Cohort, variable: _inputs.Variable, rows: np.ndarray) -> list[np.ndarray]:
    """Return the labels within which to permute: an interaction's stronger factor, and the covariates'."""
    factors = [term for term in (variable.term, variable.moderator) if term and term.levels is not None]
    if variable.moderator is None:
        factors = []
    elif len(factors) == 2:
        features = (cohort.shares.values if cohort.shares else cohort.square())[rows]

        def strength(term: Term) -> float:
            alone = _stats.Design(term.columns(rows), np.empty((len(rows), 0)), rows)
            return np.square(alone.basis.T @ features).mean()

        factors = [max(factors, key=strength)]
    return [term.values[rows] for term in (*factors, *variable.covariates[::-1]) if term.levels is not None]


@dataclass(frozen=True)
class TestOptions:
    """The options that every test takes."""

    covariates: str | Sequence[str]
    donor_key: str | None
    event_key: str | None
    n_permutations: int
    seed: int

    @classmethod
    def read(
        cls, covariates: Any, donor_key: Any, event_key: Any, n_permutations: Any, n_jobs: Any, rng: Any
    ) -> TestOptions:
        """Check the options, and draw the seed of the permutations."""
        _inputs.check_count("n_permutations", n_permutations, 1, _MAX_PERMUTATIONS)
        _inputs.check_n_jobs(n_jobs)
        return cls(
            covariates, donor_key, event_key, n_permutations, int(_inputs.read_rng(rng).integers(2**63))
        )

    def variable(self, cohort: _store.Cohort, name: str) -> _inputs.Variable:
        """Read a variable under these options."""
        return _inputs.read_variable(cohort, name, self.covariates, self.donor_key, self.event_key)

    def test(
        self, cohort: _store.Cohort, variable: _inputs.Variable
    ) -> tuple[np.ndarray, _stats.PermutationTest]:
        """Return the samples that have all values, and their test. Warn if it can find nothing."""
        rows, design = _inputs.build_design(variable)
        design = design.stratified(_strata(cohort, variable, rows))
        units = "donors" if design.scheme == "between donors" else "samples"
        _inputs.check_design(variable, design.of_units, units)
        test = _stats.PermutationTest(design, self.n_permutations, self.seed)
        if test.least_pval > _LEVEL:
            donors = f" of `donor_key={variable.donor_key!r}`" * (variable.donor_key is not None)
            cause = (
                f"`n_permutations` is only {self.n_permutations}. Raise it."
                if 1 / (self.n_permutations + 1) > _LEVEL
                else f"its {len(design)} samples allow too few permutations ({design.scheme}{donors}). "
                "It needs more samples or donors."
            )
            reach = f"p <= {_LEVEL}, only {test.least_pval:.2g}"
            _inputs.warn(f"The test of {variable.name!r} cannot reach {reach}: {cause}")
        return rows, test


@dataclass(frozen=True)
class Contrast:
    """A variable with a direction, on the cells of a run of Diffusion EMD."""

    cohort: _store.StoredDistances
    samples: _inputs.Samples
    variable: _inputs.Variable
    #: The samples that have all values.
    rows: np.ndarray
    test: _stats.PermutationTest

    @classmethod
    def read(
        cls, adata: AnnData, key: str, name: str, groups: Any, options: TestOptions, *, on_graph: bool = True
    ) -> Contrast:
        """Read the variable. What runs `on_graph` needs the original cells."""
        cohort = _store.load_distances(adata, key, "diffusion_emd", whole=True)
        if cohort.labels is None:
            raise ValueError(
                "Samples given by `weights_key` have no variables in adata.obs. Use `sample_key`."
            )
        read = _store.original_samples if on_graph else _store.current_samples
        samples = read(adata, cohort.result).subset(cohort.ids)
        variable = options.variable(cohort, name).signed(groups)
        rows, test = options.test(cohort, variable)
        return cls(cohort, samples.subset(cohort.ids[rows]), variable, rows, test)

    def regression(self, n_steps: int) -> _stats.Regression:
        """Weight the units as the scatter of their shares needs, at the scale nearest to `n_steps`."""
        shares, test = self.cohort.shares, self.test
        assert shares is not None  # the cells are the original ones
        nearest = shares.steps[np.abs(np.log(shares.steps / n_steps)).argmin()]
        values = test.pool(shares.values[np.ix_(self.rows, shares.steps == nearest)])
        return _stats.Regression.as_needed(test.units, values, test.pool_counts(self.samples.sizes))

    def params(self) -> dict[str, Any]:
        """Return the options as used, with the words for each direction."""
        variable, levels = self.variable, self.variable.term.levels
        return {
            "variable": variable.name,
            "groups": None if levels is None else levels[::-1].copy(),
            "per": variable.unit,
            "directions": np.array(variable.directions(), object),
            "covariates": variable.adjusted_for or None,
            "donor_key": variable.donor_key,
            "event_key": variable.event_key,
            "n_permutations": self.test.n_permutations,
            "key": self.cohort.key,
        }

    def values(self) -> dict[str, Any]:
        """Return the entries that every result of a contrast has."""
        return {
            "n_samples": len(self.rows),
            "n_left_out": len(self.cohort.ids) - len(self.rows),
            "min_pval": self.test.least_pval,
            "source": self.cohort.signature(),
        }

    def sample_values(self) -> dict[str, Any]:
        """Return the tested samples with their value of the variable and, if they are paired, their donor."""
        table = self.variable.describe(self.cohort).iloc[self.rows].copy()
        if self.test.design.scheme == "within donors":
            table["donor"] = (
                self.cohort.column(str(self.variable.donor_key)).astype(str).to_numpy()[self.rows]
            )
        return {"samples": self.samples.ids, "sample_obs": _store.pack_table(table)}


def warn_if_no_majority(name: str, against: str) -> None:
    """Say so if change was measured against all cells."""
    if against == ALL_CELLS:
        _inputs.warn(
            f"No majority of the cells is stable under {name!r}, so change is measured against all cells, "
            "and a population can seem to rise only because others fall. Name cells that do not change as "
            "`reference`."
        )
