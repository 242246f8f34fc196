"""Transport plans between the cells of two batches or samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .. import _inputs, _store, _transport
from .._docs import shared_docs
from .._inputs.columns import as_text, combined
from .._parallel import threads
from .._store.transport import load_comparison, load_plan

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True)
class CellPlan:
    """A plan, the result that it came from, and for each side its id and its rows of `adata`."""

    result: _store.Result
    matrix: sparse.csr_array
    ids: list[str]
    cells: list[np.ndarray]

    @property
    def column(self) -> str | None:
        """The name of the column of `obs` that holds the ids, or the names of several."""
        params = self.result["params"]
        return (
            ", ".join(np.atleast_1d(params["batch_key"]))
            if "batch_key" in params
            else params.get("sample_key")
        )


def batch_id(value: Any) -> str:
    """Return the id of a batch or sample, given as one value or as a value for each of several columns."""
    values = value if isinstance(value, list | tuple) else [value]
    return combined(
        [_inputs.Labels(np.array([as_text(one)], object), np.zeros(1, int)) for one in values]
    ).names[0]


def _stored_plan(
    result: _store.Result, batches: _inputs.Samples, source: int, target: int
) -> sparse.csr_array:
    """Return an adaptation's plan. One between two moved batches leads through the reference."""
    out, back, landmarks = load_plan(result, source), load_plan(result, target), result["landmarks"]
    home = list(batches.ids).index(result["params"]["reference"])
    plan = out if target == home else back.T if source == home else _transport.glued(out, back)
    sides = batches.measures[[source]], batches.measures[[target]]
    return _transport.between_cells(plan, *((landmarks[side.indices], side.data) for side in sides))


def read_plan(adata: AnnData, source: Any, target: Any, key: str) -> CellPlan:
    """Return the plan between two ids. By default the target is the reference, the source the other."""
    result = _store.load(adata, key, "manifold_ot_adapt", "manifold_emd")
    samples = _store.original_samples(adata, result)
    ids, is_adaptation = list(samples.ids), "plans" in result
    target = (
        result["params"].get("reference", ids[-1] if len(ids) == 2 else None) if target is None else target
    )
    source = ids[ids[0] == batch_id(target)] if source is None and len(ids) == 2 else source
    if source is None or target is None:
        raise ValueError(f"Name two of {_inputs.quoted(ids)} as `source` and `target`.")
    names = [batch_id(source), batch_id(target)]
    for name in names:
        _inputs.lookup(name, ids, f"the {'batches' if is_adaptation else 'samples'} of adata.uns[{key!r}]")
    pair = [ids.index(name) for name in names]
    if is_adaptation:
        plan = _stored_plan(result, samples, *pair)
    else:
        with threads():  # all pairs' plans would be too large to keep, so this one is solved again
            plan = load_comparison(adata, result, samples.measures).plan(*pair)

    labels, flows = samples.labels, plan.tocoo()
    cells = [
        np.arange(adata.n_obs)
        if labels is None
        else np.flatnonzero(labels.codes == list(labels.names).index(name))
        for name in names
    ]
    places = (
        np.searchsorted(own, samples.measures[[at]].indices)[ends]
        for own, at, ends in zip(cells, pair, flows.coords, strict=True)
    )
    return CellPlan(
        result, sparse.csr_array((flows.data, tuple(places)), (len(cells[0]), len(cells[1]))), names, cells
    )


@shared_docs
def transport_plan(
    adata: AnnData, source: str | int, target: str | int, *, key: str = "manifold_ot"
) -> sparse.csr_array:
    """Return the plan between the cells of two batches or, with `key="manifold_emd"`, of two samples.

    Where the transport was solved on landmarks, a landmark's cells share its flows in the order of `adata`.

    Parameters
    ----------
    {adata}
    source, target
        Ids of batches or samples. A batch of several columns has their values, joined by ", ".
    {key}

    Returns
    -------
    The mass moved from each of the source's cells (rows) to each of the target's (columns), both in the
    order of `adata`. Samples given by weights have all cells. A balanced plan sums to 1. In an adaptation's
    plan to the reference, a row sums to the cell's matched share over the number of rows.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(600, 3, n_types=3, n_pcs=5, size_spread=0)
    >>> scdemd.tl.manifold_emd(adata, "sample")
    >>> plan = scdemd.get.transport_plan(adata, "S1", "S2", key="manifold_emd")
    >>> plan.shape, round(float(plan.sum()), 3)
    ((200, 200), 1.0)
    """
    return read_plan(adata, source, target, key).matrix
