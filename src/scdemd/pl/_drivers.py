"""Driver cells on an embedding, and by cell type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .. import _inputs, _store, get
from .._docs import shared_docs
from ._cells import cell_map, draw_cells
from ._colors import MISSING
from ._contrast import contrast_title, directions, fold_change_label
from ._figure import (
    AS_TYPED,
    AT_MOST,
    MUTED,
    finish,
    is_single,
    name_rows,
    note_rows,
    panels,
    size_in_inches,
    wrapped,
)
from ._legends import key_below, name_ends, symbol

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

_MOST_TYPES = 40
#: A type's bar is coloured if more than these shares of its cells pass, the deeper the more.
_SOME, _MOST = 0.1, 0.5
_UP, _DOWN = "\N{UPWARDS ARROW}", "\N{DOWNWARDS ARROW}"


def _strongest(table: pd.DataFrame, value: str) -> pd.DataFrame:
    """Return the types with the most calls and then the largest values, in the order of their values."""
    order = np.lexsort((-table[value].abs(), -(table["more"] + table["less"]).round(1)))
    return table.iloc[order[:_MOST_TYPES]].sort_values(value)


def _lines(table: pd.DataFrame) -> int:
    """Return the lines of text that the bars need, if each is as high as the longest name."""
    return len(table) * max(wrapped(name, 44).count("\n") + 1 for name in table.index)


def _bars(ax: Axes, table: pd.DataFrame, value: str, cmap: Colormap, *, tested: bool) -> dict[str, Any]:
    """Draw each type's value beside the shares of its cells that pass. Return the entries of a legend."""
    sign = np.sign(table[value].to_numpy())
    share = np.where(sign > 0, table["more"], table["less"]) if tested else np.ones(len(table))
    colors = cmap(0.5 + sign * np.where(share > _MOST, 0.4, 0.2))
    colors[share <= _SOME, :3] = float(MUTED)
    ax.barh(range(len(table)), table[value], 0.7, color=colors)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.spines["left"].set_visible(False)
    limit = 1.05 * max(table[value].abs().max(), 1 if value == "log2fc" else 1e-12)
    ax.set(xlim=(-limit, limit), ylim=(-0.6, len(table) - 0.4))
    ax.locator_params(axis="x", nbins=5)
    font = min(9, 0.75 * 72 * size_in_inches(ax)[1] / _lines(table))
    name_rows(ax, [wrapped(name, 44) for name in table.index], fontsize=font)
    if not tested:
        return {}
    notes = [
        " ".join(f"{arrow}{own:.0%}" for arrow, own in ((_UP, more), (_DOWN, less)) if own >= 0.005)
        for more, less in zip(table["more"], table["less"], strict=True)
    ]
    note_rows(ax, notes, fontsize=font)
    marks = {}
    for text, depth, drawn in (
        ("most", 0.4, share > _MOST),
        ("over a tenth", 0.2, (share > _SOME) & (share <= _MOST)),
    ):
        if drawn.any():
            halves: dict[str, Any] = {
                "fillstyle": "right",
                "markerfacecoloralt": cmap(0.5 - depth),
                "markeredgewidth": 0,
            }
            marks[f"{text} of its cells pass"] = symbol(cmap(0.5 + depth), "s", markersize=8, **halves)
    marks["a tenth or fewer pass"] = symbol(MUTED, "s")
    return marks | ({f"{_UP}{_DOWN} cells that pass, by direction": symbol("none")} if any(notes) else {})


@shared_docs
def drivers(
    adata: AnnData,
    groupby: str | None = None,
    *,
    key: str = "driver_cells",
    value: Literal["log2fc", "score", "witness"] | None = None,
    basis: str | None = None,
    fdr: float = 0.1,
    cmap: str = "RdBu_r",
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the driver cells on an embedding of the cells, and the bars of :func:`scdemd.get.driver_cells`.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` with the cell types; by default `"cell_type"`, if it exists. Of more than 40
        types, the strongest are shown.
    {key}
    value
        The log2 fold change, the score, or the witness function, which is no test and colours all cells.
        By default the fold change or, for a result of scdemd 0.1, the score.
    basis
        An embedding in `obsm`. By default the UMAP or t-SNE, else a quick layout of up to 25,000 cells in
        which neighbours lie together.
    fdr
        Cells with a larger q-value are grey.
    cmap
        A diverging colour map.
    ax
        One axes per panel; or a single one, for the embedding alone.
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.driver_cells(adata, "condition")
    >>> scdemd.pl.drivers(adata, "cell_type")
    """
    import matplotlib as mpl

    result = _store.load(adata, key, "driver_cells")
    _store.check_source(adata, result, same_samples=False)
    value = value or ("log2fc" if f"{key}_log2fc" in result["fields"]["obs"] else "score")
    _inputs.check_choice("value", value, ("log2fc", "score", "witness"))
    _inputs.check_range("fdr", fdr, 0, 1, above=True)
    cure = "Run scdemd.tl.driver_cells again" + (", on two groups." if value == "witness" else ".")
    for name in (value, "qval"):
        _inputs.lookup(f"{key}_{name}", _inputs.column_names(adata), "adata.obs", cure)
    values, qvals = (_inputs.read_column(adata, f"{key}_{name}").to_numpy(float) for name in (value, "qval"))
    tested, colormap = value != "witness", mpl.colormaps[cmap]
    passed = qvals <= (fdr if tested else 1)
    if groupby is None and "cell_type" in _inputs.column_names(adata) and not is_single(ax):
        groupby = "cell_type"
    table = None if groupby is None else _strongest(get.driver_cells(adata, groupby, fdr=fdr, key=key), value)
    if table is not None and table.empty:
        raise ValueError(f"No tested cell has a value in adata.obs[{groupby!r}]. Name another `groupby`.")
    cells, ends = cell_map(adata, result["params"]["key"], basis), directions(result)
    label = {"log2fc": fold_change_label(result), "score": "correlation", "witness": "witness"}[value]

    height = 3.9 if table is None else float(np.clip(0.7 + 0.17 * _lines(table), 3.9, 9))
    axes = panels(ax, 1 if table is None else 2, size=(max(4, 0.7 * height), height))
    draw_cells(axes[0], cells, values, passed, label=label, ends=ends, cmap=cmap)
    found = (f"\n{passed.sum():,}" if passed.any() else "\nno") + f" cells at q {AT_MOST} {fdr:g}"
    axes[0].set_title(wrapped(contrast_title(result), 44) + found * tested, fontsize="medium", **AS_TYPED)
    if not passed.all():
        grey = [f"q > {fdr:g}"] * tested + ["not tested"] * bool(np.isnan(qvals).any())
        key_below(axes[0], {", or ".join(grey): symbol(MISSING)})
    if table is not None:
        marks = _bars(axes[1], table, value, colormap, tested=tested)
        axes[1].set_xlabel(wrapped(f"{'median' if value == 'log2fc' else 'mean'} {label}", 44))
        name_ends(axes[1], ends)
        key_below(axes[1], marks)
    return finish(axes, ax, show)
