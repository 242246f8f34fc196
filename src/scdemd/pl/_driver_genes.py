"""A heat map of the samples by their strongest genes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs, _store, get
from .._docs import shared_docs
from .._inputs.columns import as_text
from ._colors import distinct_colors
from ._contrast import contrast_title, factor_names
from ._figure import AS_TYPED, AT_MOST, finish, name_rows, panels, size_in_inches, wrapped
from ._heat_map import annotate, font_for, heat_map
from ._legends import key_below

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

    from ._colors import Palette

#: Colours saturate at so many standard deviations.
_LIMIT = 2.5
#: Inches per gene.
_ROW = 0.15


def _read(adata: AnnData, key: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Return all tests, those whose means were kept, the samples, and the means as kept tests by samples."""
    table, long = (get.driver_genes(adata, per_sample=own, key=key) for own in (False, True))
    samples = long.drop_duplicates("sample").set_index("sample").drop(columns=["gene", "cell_type", "mean"])
    means = long["mean"].to_numpy(float).reshape(-1, len(samples))
    # Both tables run from the strongest down, and genes' names need not be unique.
    kept = table.groupby("cell_type").head(len(means) // table["cell_type"].nunique())
    return table, kept.reset_index(drop=True), samples, means


def _chosen(kept: pd.DataFrame, n_genes: int, fdr: float) -> pd.DataFrame:
    """Return the strongest genes that pass, or else the strongest, by type and then by their sign."""
    passed = kept[kept["qval"] <= fdr]
    top = (passed if len(passed) else kept.dropna(subset="score")).head(n_genes)
    if top.empty:
        raise ValueError("No gene could be tested: too few samples have cells of the type. Merge rare types.")
    return top.iloc[np.lexsort((top["score"] < 0, top["cell_type"].factorize()[0]))]


@shared_docs
def driver_genes(
    adata: AnnData,
    cell_type: str | None = None,
    *,
    key: str = "driver_genes",
    n_genes: int = 30,
    fdr: float = 0.1,
    palette: Palette = None,
    cmap: str = "RdBu_r",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw a heat map of each sample's mean of the strongest genes, with samples ordered by the variable.

    The means are those of :func:`scdemd.get.driver_genes`, standardised for each gene and, in a paired
    design, centred within donors. They are not adjusted for covariates.

    Parameters
    ----------
    {adata}
    cell_type
        Draw only this type's genes.
    {key}
    n_genes
        The most genes to draw. A result keeps the means of 50 per type.
    fdr
        Only genes with at most this q-value are drawn. If there is none, the strongest are, in grey.
    {palette}
    cmap
        A diverging colour map.
    {ax}
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.driver_genes(adata, "condition", cell_type_key="cell_type")
    >>> scdemd.pl.driver_genes(adata, n_genes=10)
    """
    from matplotlib.patches import Patch

    _inputs.check_count("n_genes", n_genes, 1)
    _inputs.check_range("fdr", fdr, 0, 1, above=True)
    table, kept, samples, means = _read(adata, key)
    result, where = _store.load(adata, key, "driver_genes"), ""
    if cell_type is not None:
        _inputs.lookup(name := as_text(cell_type), result["cell_types"], "the tested cell types")
        table, kept, where = table[table["cell_type"] == name], kept[kept["cell_type"] == name], f" in {name}"
    top, n_passed = _chosen(kept, n_genes, fdr), np.count_nonzero(table["qval"] <= fdr)
    if paired := "donor" in samples:
        means = (
            means
            - pd.DataFrame(means.T).groupby(samples.pop("donor").array.codes).transform("mean").T.to_numpy()
        )
    order = samples.reset_index(drop=True).sort_values(
        [*samples.filter(["moderator"]), "value"], kind="stable"
    )
    shown = means[np.ix_(top.index, order.index)]
    shown = (shown - np.nanmean(shown, axis=1, keepdims=True)) / np.nanstd(shown, 1, keepdims=True).clip(
        1e-300
    )
    variable, moderator = factor_names(result, samples)
    names = {"value": variable, "moderator": moderator, "event": result["params"].get("event_key")}
    colors = distinct_colors({names[own]: order[own].rename(names[own]) for own in order}, adata, palette)
    typed = table["cell_type"].nunique() > 1
    genes = [f"{row.gene} ({row.cell_type})" if typed else row.gene for row in top.itertuples()]

    width = float(np.clip(2.2 + 0.09 * len(samples), 4, 6.5))
    [panel] = panels(ax, size=(width, 0.7 + max(_ROW * len(top), 0.8)))
    inches = size_in_inches(panel)
    font = font_for(len(samples), inches[0])
    ids = list(samples.index[order.index]) if font else []
    panel.set_xticks(range(len(ids)), ids, rotation=90, fontsize=font, **AS_TYPED)
    style = {"cmap": cmap if n_passed else "Greys", "vmin": -_LIMIT, "vmax": _LIMIT}
    heat_map(panel, shown, f"mean in the sample{', less its donor' * paired}, as a z-score", **style)
    name_rows(panel, genes, fontsize=font_for(len(top), inches[1]) or 4)
    for border in np.flatnonzero(np.diff(top["cell_type"].factorize()[0])):
        panel.axhline(border + 0.5, color="white", linewidth=2.5)
    if np.isnan(shown).any():
        hatch: dict[str, Any] = {"hatch": "////", "facecolor": "white", "edgecolor": "0.6", "linewidth": 0}
        panel.patch.set(**hatch)
        key_below(panel, {"too few cells": Patch(**hatch)}, gap=0.75)
    found = (
        f"{len(top)} of " * bool(len(top) < n_passed) + f"{n_passed:,} gene{'s' * int(n_passed != 1)}{where}"
    )
    title = f"{wrapped(contrast_title(result), 44)}\n{wrapped(f'{found} at q {AT_MOST} {fdr:g}', 44)}"
    above = annotate(panel, colors, np.arange(len(order)))
    panel.set_title(title, y=1, pad=72 * above + 5, fontsize="medium", **AS_TYPED)
    return finish([panel], ax, show)
