"""The cells that make the difference between samples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _diffusion, _inputs, _stats, _store
from .._docs import shared_docs
from .._parallel import threads
from ._tests import MAX_PERMUTATIONS, least_pval

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData


@shared_docs
def driver_cells(
    adata: AnnData,
    variable: str,
    *,
    groups: Sequence[Any] | None = None,
    covariates: str | Sequence[str] = (),
    donor_key: str | None = "auto",
    n_steps: int = 64,
    n_permutations: int = 999,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "driver_cells",
    copy: bool = False,
) -> AnnData | None:
    """Score each cell by how its neighbourhood's share of a sample goes with a variable.

    Samples are permuted, never cells. If cell counts go with the variable, scores and q-values come
    from subsamples of matched sizes.

    Parameters
    ----------
    {adata}
    variable
        A column of `obs` with one value per sample: a quantity, or two categories.
    groups
        Two of its values to compare, `(test, reference)`. By default the second category against the first.
    {covariates}
    {donor_key}
    n_steps
        Steps of diffusion, which set the size of a neighbourhood. Fewer resolve smaller
        populations, and more have more power for large ones.
    {n_permutations}
    {key}
    {n_jobs}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. These fields are written, with NaN for cells that carry no
    sample's mass:

    `obs[key_added + "_score"]`
        The correlation over samples, given the covariates and, in a paired design, the donors. It is
        positive where cells are more abundant at higher values, or in the test group.
    `obs[key_added + "_qval"]`
        The false discovery rate among the cells with a score at least this large in size.
    `obs[key_added + "_witness"]`
        For two groups. Average it within each sample and then within each group: the test group's mean
        less the reference's is the plain Diffusion EMD between them. It is not adjusted for covariates.
    `uns[key_added]`
        `params` (with `groups` as used), `n_samples`, `n_left_out`, `cells_used` (less than 1 if
        counts had to be matched) and, for two groups, their `distance`.
    """
    _store.check_target(adata, key_added, "driver_cells", copy=copy)
    _inputs.check_count("n_permutations", n_permutations, 1, MAX_PERMUTATIONS)
    _inputs.check_n_jobs(n_jobs)
    _inputs.check_count("n_steps", n_steps, 1, 2**16)
    stored = _store.load_distances(adata, key, "diffusion_emd", whole=True)
    samples = _store.original_samples(adata, stored.result)
    adjust_for = _inputs.as_names("covariates", covariates)
    asked = _inputs.read_variable(stored, variable, covariates, donor_key).signed(groups)
    rows, design = _inputs.build_design(asked)
    _inputs.check_design(asked, design := design.given_donors())
    levels = asked.term.levels
    cells, measures, counts = np.sort(samples.measures.indices), samples.measures[rows], samples.sizes[rows]

    rng = _inputs.read_rng(rng)
    seed, found = int(rng.integers(2**63)), {}
    values: dict[str, Any] = {"n_samples": len(rows), "n_left_out": len(samples.ids) - len(rows)}
    with threads(n_jobs):
        least_pval(variable, design, n_permutations, seed)
        model = _store.load_model(stored.result)
        operator = model.operator(_store.load_graph(adata, stored.result))
        if levels is not None:
            test = design.variable[:, 0]
            difference = (test / test.sum() - (1 - test) / (1 - test).sum()) @ measures
            witness = _diffusion.witness(operator, model, difference)
            found["witness"], values["distance"] = witness[cells], witness @ difference
        if _stats.goes_with_counts(design, counts, seed):
            measures = _stats.subsample(measures, _stats.matched_counts(design, counts, seed), rng)
        found["score"], found["qval"] = _stats.driver_scores(
            operator, measures, design, t=n_steps, tested=cells, n_permutations=n_permutations, seed=seed
        )

    obs = {f"{key_added}_{name}": np.full(adata.n_obs, np.nan) for name in found}
    for column, own in zip(obs.values(), found.values(), strict=True):
        column[cells] = own
    values |= {"cells_used": measures.nnz / counts.sum(), "source": stored.signature()}
    params: dict[str, Any] = {
        **{"variable": variable, "groups": None if levels is None else levels[::-1].copy()},
        **{"covariates": adjust_for or None, "donor_key": donor_key, "n_steps": n_steps},
        **{"n_permutations": n_permutations, "key": key},
    }
    return _store.save(adata, key_added, "driver_cells", params, values, obs=obs, copy=copy)
