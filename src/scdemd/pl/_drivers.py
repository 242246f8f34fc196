"""Driver cells on an embedding, and summed by cell type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from .. import _inputs, _store
from .._docs import shared_docs
from ._cells import cell_map, draw_cells
from ._figure import AS_TYPED, finish, is_single, panels

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

_MOST_TYPES = 40


def _bars(ax: Axes, types: _inputs.Labels, values: np.ndarray, called: np.ndarray, cmap: Colormap) -> None:
    """Sum the positive and the negative values of each type, over its number of cells."""
    codes, n = np.where(np.isnan(values), -1, types.codes) + 1, len(types.names) + 1
    sizes = np.maximum(np.bincount(codes, minlength=n)[1:], 1)

    def summed(weights: np.ndarray) -> np.ndarray:
        return np.bincount(codes, weights, n)[1:] / sizes

    shown = np.argsort(-summed(np.abs(values)))[:_MOST_TYPES]
    shown = shown[np.argsort(summed(values)[shown])]
    for part, color in ((values.clip(max=0), cmap(0.1)), (values.clip(min=0), cmap(0.9))):
        ax.barh(range(len(shown)), summed(part)[shown], 0.7, color=color, alpha=0.25)
        ax.barh(range(len(shown)), summed(part * called)[shown], 0.7, color=color)
    ax.set_yticks(range(len(shown)), types.names[shown], fontsize=min(9, 220 / len(shown)), **AS_TYPED)
    ax.tick_params(axis="y", length=0)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.spines["left"].set_visible(False)


@shared_docs
def drivers(
    adata: AnnData,
    groupby: str | None = None,
    *,
    key: str = "driver_cells",
    value: Literal["score", "witness"] = "score",
    basis: str | None = None,
    fdr: float = 0.1,
    cmap: str = "RdBu_r",
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the driver cells on an embedding of the cells, and summed by cell type.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` with the cell types; by default `"cell_type"`, if it exists. Of more than 40
        types, the strongest are shown.
    {key}
    value
        The score, or the witness function.
    basis
        An embedding in `obsm`. By default the UMAP or t-SNE, else a layout of the cells.
    fdr
        Scores with a larger q-value are grey, and pale in the bars.
    cmap
        A diverging colour map.
    ax
        One axes per panel; or a single one, for the embedding alone.
    {show}
    """
    import matplotlib as mpl

    result = _store.load(adata, key, "driver_cells")
    _store.check_source(adata, result, same_samples=False)
    _inputs.check_choice("value", value, ("score", "witness"))
    _inputs.check_range("fdr", fdr, 0, 1, above=True)
    params, cure = result["params"], "Run scdemd.tl.driver_cells, for the witness on two groups."
    for name in (value, "qval"):
        _inputs.lookup(f"{key}_{name}", _inputs.column_names(adata), "adata.obs", cure)
    values, qvals = (_inputs.read_column(adata, f"{key}_{name}").to_numpy(float) for name in (value, "qval"))
    called = qvals <= (fdr if value == "score" else 1)
    cells = cell_map(adata, params["key"], basis)
    if groupby is None and "cell_type" in _inputs.column_names(adata) and not is_single(ax):
        groupby = "cell_type"
    types = None if groupby is None else _inputs.as_labels(_inputs.read_column(adata, groupby))

    axes = panels(ax, 1 if types is None else 2)
    title = " vs ".join(params["groups"]) if "groups" in params else params["variable"]
    if value == "score":
        title += f": {called.sum():,} cells at q \N{LESS-THAN OR EQUAL TO} {fdr:g}"
    ends = (
        [f"more in {group}" for group in params["groups"][::-1]] if "groups" in params else ["less", "more"]
    )
    draw_cells(axes[0], cells, values, called, label=value, ends=(ends[0], ends[1]), cmap=cmap)
    axes[0].set_title(title, fontsize="medium", **AS_TYPED)
    if types is not None:
        _bars(axes[1], types, values, called, mpl.colormaps[cmap])
        axes[1].set_xlabel(f"summed {value} per cell")
        axes[1].set_ylabel(str(groupby), **AS_TYPED)
    return finish(axes, ax, show)
