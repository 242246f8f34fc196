"""A map of the samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from .. import _inputs, _store
from .._docs import shared_docs
from .._inputs.columns import as_text
from ._cohort import read_column
from ._colors import colors_of
from ._figure import AS_TYPED, MUTED, as_map, check_components, finish, panels, wrapped
from ._legends import explain, key_below, symbol
from ._sample_map import sample_map

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from ._colors import Palette

_LINK = "0.6"
_PALE = 0.4


def _links(points: np.ndarray, donors: pd.Series) -> list[np.ndarray]:
    """Return the shortest lines that join each donor's samples."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    codes = _inputs.without_placeholders(_inputs.as_labels(donors)).codes
    codes, lines = np.where(np.isnan(points).any(axis=1), -1, codes), []
    for donor in np.flatnonzero(np.bincount(codes + 1)[1:] > 1):
        own = points[codes == donor]
        # A length of zero would mean no edge, and a constant added to all leaves the tree as it is.
        lines += list(own[np.transpose(minimum_spanning_tree(squareform(pdist(own) + 1)).nonzero())])
    return lines


def _labelled(ids: np.ndarray, labels: bool | Sequence[str]) -> np.ndarray:
    """Return the rows of the samples to name."""
    if isinstance(labels, bool | np.bool_):
        return np.arange(len(ids) * labels)
    names = [as_text(name) for name in (labels if pd.api.types.is_list_like(labels) else [labels])]
    for name in names:
        _inputs.lookup(name, ids, "the samples")
    return pd.Index(ids).get_indexer(names)


def _dots(ax: Axes, points: np.ndarray, rgba: np.ndarray | None, n_old: int, size: float) -> None:
    """Draw the first `n_old` samples as a pale background, and then the rest."""
    old, new = (MUTED, "C0") if rgba is None else (rgba[:n_old], rgba[n_old:])
    if n_old:
        ax.scatter(points[:n_old, 0], points[:n_old, 1], s=size, c=old, alpha=_PALE, linewidths=0)
    marker, edge, area = ("D", "black", max(size, 20)) if n_old else ("o", "white", size)
    ax.scatter(
        points[n_old:, 0],
        points[n_old:, 1],
        s=area,
        c=new,
        marker=marker,
        edgecolors=edge,
        lw=min(0.6, area / 60),
    )


@shared_docs
def samples(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str = "diffusion_emd",
    basis: str = "mds",
    components: Sequence[int] = (1, 2),
    covariates: str | Sequence[str] = (),
    connect: str | None = None,
    labels: bool | Sequence[str] = False,
    palette: Palette = None,
    cmap: str | None = None,
    size: float | None = None,
    ncols: int = 3,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw a map of the samples. Projected samples are diamonds among the reference's paler dots.

    Parameters
    ----------
    {cohort}
    color
        Columns of `obs` with one value per sample, or quality figures. Each gets a panel. For the share of
        a cell type, pass `scdemd.get.samples(adata, cell_type_key=...)` and name the type.
    {key}
    basis
        `"mds"` keeps the distances as well as a plane can. `"phate"` (with the extra `scdemd[phate]`) and
        `"diffmap"` follow gradients, and `"umap"` sets groups apart. All are made from the distances. In an
        AnnData of samples, an embedding of this name in `obsm` comes first.
    components
        The two axes to draw, counted from 1.
    covariates
        Columns of `obs`, such as a batch, to take out of the distances before the map is made. Whatever
        goes with them is taken out too.
    connect
        A column of `obs`, such as the patient. Lines join the samples that share a value.
    labels
        Write the ids of the samples listed or, with `True`, of as many as find room.
    {palette}
    cmap
        Colour map for quantities. Whole numbers that look like codes, such as 1 and 2, are categories.
    size
        Area of a dot, in square points.
    ncols
        Panels per row.
    {ax}
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 12, n_types=4, n_batches=2)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.pl.samples(adata, "condition", covariates="batch", labels=["S01"])
    >>> table = scdemd.get.samples(adata, cell_type_key="cell_type")
    >>> scdemd.pl.samples(table, ["condition", "type 1"], basis="diffmap")
    """
    from matplotlib.collections import LineCollection

    from ._labels import label_points

    _inputs.check_count("ncols", ncols, 1)
    cohort, columns = _store.read_cohort(adata, key), check_components(components)
    names, adjusted = _inputs.as_names("color", color), _inputs.as_names("covariates", covariates)
    layout = sample_map(cohort, basis, components, adjusted)
    points, n_old = layout.points[:, columns], len(layout.points) - len(cohort.ids)
    colors = [colors_of(read_column(cohort, name, layout.reference), adata, palette, cmap) for name in names]
    chosen = _labelled(cohort.ids, labels)
    links = [] if connect is None else _links(points, read_column(cohort, connect, layout.reference))
    if connect is not None and not links:
        _inputs.warn(f"No two samples share a value of adata.obs[{connect!r}], so none are joined.")
    size = size or float(np.clip(6000 / len(points), 8, 70))
    across, up = layout.axis_names(columns)
    across += f", without {', '.join(adjusted)}" * bool(adjusted)

    axes = panels(ax, len(names) or 1, ncols=ncols)
    for at, panel in enumerate(axes):
        _dots(panel, points, colors[at].rgba if names else None, n_old, size)
        if links:
            panel.add_collection(LineCollection(links, colors=_LINK, linewidths=0.7, zorder=0.5))
        label_points(panel, cohort.ids[chosen], points[n_old + chosen], points)
        as_map(panel, [across, up])
        if names:
            panel.set_title(wrapped(names[at]), **AS_TYPED)
            explain(panel, colors[at])
    marks = {f"same {connect}": symbol(_LINK, "", "-", linewidth=0.7)} if links else {}
    if n_old:
        marks["reference"] = symbol("0.4", alpha=_PALE, markeredgewidth=0)
        marks["projected"] = symbol("0.4" if names else "C0", "D", markeredgecolor="black")
    key_below(axes[-1], marks, 1 if links else 2)
    return finish(axes, ax, show)
