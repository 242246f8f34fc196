"""The cells that make the difference between samples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _diffusion, _inputs, _stats, _store
from .._docs import shared_docs
from .._inputs.references import read_reference
from .._log import step
from .._parallel import threads
from ._tests import Contrast, TestOptions, warn_if_no_majority

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from numpy.typing import ArrayLike

_MAX_STEPS = 2**16


@shared_docs
def driver_cells(
    adata: AnnData,
    variable: str,
    *,
    groups: Any = None,
    covariates: str | Sequence[str] = (),
    donor_key: str | None = "auto",
    event_key: str | None = None,
    reference: str | ArrayLike | None = None,
    n_steps: int = 48,
    n_permutations: int = 999,
    key: str = "diffusion_emd",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "driver_cells",
    copy: bool = False,
) -> AnnData | None:
    """Find the cells whose neighbourhood is more or less abundant with a variable.

    Change is measured against the cells that do not change, so one population's fall is not taken for a rise
    of all others. Samples or donors are permuted, never cells.

    Parameters
    ----------
    {adata}
    {variable}
    {groups}
    {covariates}
    {donor_key}
    {event_key}
    reference
        Cells that are known not to change: a boolean array, or such a column of `obs`. By default the
        majority of the cells.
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
    With `copy=True` the copy, else nothing. These fields are written, with NaN for cells that are in no
    tested sample:

    `obs[key_added + "_log2fc"]`
        The log2 fold change of the neighbourhood, from -6 to 6: of the test group over the reference group,
        per step of ordered categories, or per standard deviation of a quantity. For survival it is positive
        where more cells go with earlier events.
    `obs[key_added + "_score"]`
        The same change as a correlation over samples, given the covariates and any pairing.
    `obs[key_added + "_qval"]`
        The false discovery rate among the cells with a score at least this large in size.
    `obs[key_added + "_witness"]`
        For two groups. Average it within each sample and then within each group: the test group's mean
        less the reference's is the plain Diffusion EMD between them. It is not adjusted for covariates.
    `uns[key_added]`
        `params` (as used), `n_samples`, `n_left_out` and, for two groups, their `distance`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.driver_cells(adata, "condition")
    >>> scdemd.get.driver_cells(adata, "cell_type")["log2fc"].idxmax()
    'type 1'
    """
    _store.check_target(adata, key_added, "driver_cells", copy=copy)
    options = TestOptions.read(covariates, donor_key, event_key, n_permutations, n_jobs, rng)
    _inputs.check_count("n_steps", n_steps, 1, _MAX_STEPS)
    with threads(n_jobs), step("finding driver cells"):
        contrast = Contrast.read(adata, key, variable, groups, options)
        result, measures, values = contrast.cohort.result, contrast.samples.measures, contrast.values()
        stable, model = read_reference(adata, reference, contrast.samples), _store.load_model(result)
        operator, fit = model.operator(_store.load_graph(adata, result)), contrast.regression(n_steps)
        cells, drivers, against = _stats.driver_cells(operator, measures, fit, contrast.test, n_steps, stable)
        found = {"log2fc": drivers.log2fc, "score": drivers.score, "qval": drivers.qval}
        if np.isin(test := contrast.test.design.variable[:, 0], (0, 1)).all():
            difference = (test / test.sum() - (1 - test) / (1 - test).sum()) @ measures
            witness = _diffusion.witness(operator, model, difference)
            found["witness"], values["distance"] = witness[cells], witness @ difference
    warn_if_no_majority(variable, against)

    obs = {f"{key_added}_{name}": np.full(adata.n_obs, np.nan) for name in found}
    for column, own in zip(obs.values(), found.values(), strict=True):
        column[cells] = own
    params = contrast.params() | {"n_steps": n_steps, "reference": against}
    return _store.save(adata, key_added, "driver_cells", params, values, obs=obs, copy=copy)
