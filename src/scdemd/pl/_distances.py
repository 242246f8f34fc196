"""A clustered heat map of the distances."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import squareform

from .. import _inputs, _store
from .._docs import shared_docs
from ._cohort import read_column
from ._colors import distinct_colors
from ._figure import finish, name_rows, panels, size_in_inches
from ._heat_map import along_edge, annotate, font_for, heat_map

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from ._colors import Palette

#: Of more samples than a figure has pixels, every so many are drawn.
_MOST_PIXELS = 1500
#: The best order of the leaves takes cubic time.
_MOST_ORDERED = 300


def _dendrogram(ax: Axes, tree: np.ndarray, order: np.ndarray) -> None:
    """Draw a tree in one collection; scipy's recursion cannot follow a deep one."""
    from matplotlib.collections import LineCollection

    n = len(order)
    x, y, lines = np.append(np.argsort(order), np.empty(n - 1)), np.append(np.zeros(n), tree[:, 2]), []
    for node, (left, right) in enumerate(tree[:, :2].astype(int), n):
        x[node] = (x[left] + x[right]) / 2
        lines.append([(x[left], y[left]), (x[left], y[node]), (x[right], y[node]), (x[right], y[right])])
    ax.add_collection(LineCollection(lines, colors="0.3", linewidths=0.7 if n <= 100 else 0.3))
    ax.set(xlim=(-0.5, n - 0.5), ylim=(0.8 * tree[0, 2], 1.03 * tree[-1, 2] or 1))
    ax.set_axis_off()


@shared_docs
def distances(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str = "diffusion_emd",
    palette: Palette = None,
    cmap: str = "magma",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the distances as a heat map, ordered by average linkage, under bars of annotations.

    Parameters
    ----------
    {cohort}
    color
        Columns of `obs` with one value per sample, or quality figures. Each gets a bar in colours of its own.
    {key}
    {palette}
    cmap
        Colour map for the distances.
    {ax}
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 12)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.pl.distances(adata, ["condition", "age"])
    """
    from scipy.cluster import hierarchy

    cohort = _store.read_cohort(adata, key)
    matrix, n = cohort.square(), len(cohort.ids)
    if n < 2:
        raise ValueError("A heat map needs distances among two or more samples, and there is one.")
    columns = {name: read_column(cohort, name) for name in _inputs.as_names("color", color)}
    colors = distinct_colors(columns, adata, palette)

    side = float(np.clip(2.8 + 0.06 * n, 3.8, 5.6))
    [panel] = panels(ax, size=(side, side))
    tree = hierarchy.linkage(squareform(matrix, checks=False), "average", optimal_ordering=n <= _MOST_ORDERED)
    order = hierarchy.leaves_list(tree)
    drawn = order[:: n // _MOST_PIXELS + 1]
    low = np.min(matrix, where=~np.eye(n, dtype=bool), initial=np.inf) if n > 2 else 0
    panel.set_xticks([])
    heat_map(panel, matrix[np.ix_(drawn, drawn)], "distance", cmap=cmap, vmin=low)
    if font := font_for(n, size_in_inches(panel)[1]):
        name_rows(panel, cohort.ids[order], fontsize=font)
    height = annotate(panel, colors, drawn)
    above = panel.inset_axes((0, height, 1, 0.12 * size_in_inches(panel)[1]), transform=along_edge(panel, 1))
    _dendrogram(above, tree, order)
    return finish([panel], ax, show)
