"""A transport plan, drawn as edges between cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import _inputs, _store
from .._docs import shared_docs
from ..get._transport import read_plan
from ._colors import colors_of
from ._figure import AS_TYPED, check_components, finish, is_single, panels, read_basis, wrapped
from ._legends import explain, key_below, symbol

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from ..get._transport import CellPlan
    from ._colors import Palette

_MOST_DOTS = 10_000


def _views(adata: AnnData, plan: CellPlan, basis: str) -> list[tuple[str, str]]:
    """Return the key of the coordinates and the title for each panel."""
    params, key = plan.result["params"], plan.result.key
    title = " \N{RIGHTWARDS ARROW} ".join(plan.ids)
    if basis == "manifold":
        return [(f"X_{key}_coords", title)]
    if basis != "input":
        return [(basis, title)]
    _store.load_coordinates(adata, plan.result)  # refuses if they have changed
    if "plans" in plan.result:
        return [(params["use_rep"], f"{title}, before"), (f"X_{key}", f"{title}, after")]
    return [(params["use_rep"], title)]


def _positions(x: np.ndarray, plan: CellPlan, components: Sequence[int]) -> list[np.ndarray]:
    """Return both sides' points. Along a single coordinate, each side gets a line of its own."""
    if x.shape[1] == 1:
        return [
            np.column_stack([x[cells], np.full(len(cells), 1 - at)]) for at, cells in enumerate(plan.cells)
        ]
    return [x[np.ix_(cells, check_components(components, x.shape[1]))] for cells in plan.cells]


@shared_docs
def transport(
    adata: AnnData,
    source: str | int | None = None,
    target: str | int | None = None,
    *,
    key: str = "manifold_ot",
    basis: str = "input",
    components: Sequence[int] = (1, 2),
    n_edges: int = 150,
    palette: Palette = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the cells of two batches or samples, and the heaviest edges of the plan between them.

    Parameters
    ----------
    {adata}
    source, target
        Ids of batches or, with `key="manifold_emd"`, of samples. The target is by default the reference,
        and with only two ids neither is needed.
    {key}
    basis
        `"input"` (for an adaptation, before and after), `"manifold"` (the learned coordinates), or an
        embedding in `obsm` such as `"umap"`.
    components
        The two coordinates to draw, counted from 1.
    n_edges
        Number of edges. Among equally heavy ones, a fixed random choice is drawn.
    {palette}
    ax
        One axes per panel; or a single one, for an adaptation's "before" alone.
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(1000, 4, n_types=3, n_pcs=8, n_batches=2)
    >>> scdemd.tl.manifold_ot_adapt(adata, "batch")
    >>> scdemd.pl.transport(adata)
    """
    from matplotlib.collections import LineCollection

    _inputs.check_count("n_edges", n_edges, 0)
    check_components(components)
    plan = read_plan(adata, source, target, key)
    views = _views(adata, plan, basis)[: 1 if is_single(ax) else 2]
    markers = plan.result["params"].get("mask_var")
    embeddings = [read_basis(adata, name, markers=markers)[0] for name, _ in views]
    positions = [_positions(x, plan, components) for x in embeddings]
    colors = colors_of(
        pd.Series(pd.Categorical(plan.ids, list(dict.fromkeys(plan.ids))), name=plan.column), adata, palette
    )

    rng, flows = np.random.default_rng(0), plan.matrix.tocoo()
    weights = flows.data / flows.data.max(initial=1e-300)
    edges = np.lexsort((rng.random(flows.nnz), -weights.round(4)))[:n_edges]
    sides = np.repeat([0, 1], plan.matrix.shape)
    dots = rng.permutation(len(sides))[:_MOST_DOTS]

    axes = panels(ax, len(views))
    for panel, (name, title), x, (starts, ends) in zip(axes, views, embeddings, positions, strict=True):
        points = np.vstack([starts, ends])[dots]
        size = np.clip(6000 / len(dots), 2, 30)
        panel.scatter(
            points[:, 0],
            points[:, 1],
            s=size,
            c=colors.rgba[sides[dots]],
            alpha=0.7,
            linewidths=0,
            rasterized=True,
        )
        lines = list(np.stack([starts[flows.row[edges]], ends[flows.col[edges]]], axis=1))
        panel.add_collection(
            LineCollection(lines, colors="0.15", alpha=0.6, linewidths=0.1 + 0.7 * weights[edges])
        )
        panel.set(xticks=[], yticks=[])
        panel.set_title(wrapped(title), **AS_TYPED)
        axis = plan.result["params"]["manifold"] if basis == "manifold" else name.removeprefix("X_")
        panel.set_xlabel(f"{axis} {components[0]}", **AS_TYPED)
        if x.shape[1] > 1:
            panel.set_ylabel(f"{axis} {components[1]}", **AS_TYPED)
    explain(axes[-1], colors)
    if len(edges):
        key_below(axes[0], {"heaviest edges of the plan": symbol("0.15", "", "-", linewidth=0.8)})
    return finish(axes, ax, show)
