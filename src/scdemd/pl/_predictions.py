"""Predictions against the outcome, the scores beside the baselines, and the cells behind them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import _inputs, get
from .._docs import shared_docs
from .._stats.prediction import OURS
from ..get._predictions import load_prediction
from ._cells import AT_EVENTS, AT_VALUES, cell_map, draw_cells, scatter_cells
from ._colors import colors_of
from ._figure import ACCENT, AS_TYPED, MUTED, finish, is_single, panels, pvalue, wrapped
from ._legends import explain, key_below, key_inside, symbol

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from .._store import Result
    from ._cells import CellMap
    from ._colors import Colors

_COLORS = {
    OURS: ACCENT,
    "pseudobulk": "#0072b2",
    "composition": "#009e73",
    "quantiles": "#e69f00",
    "n_cells": "0.55",
    "covariates": "#7b3294",
}
_MOST_NAMES = 50


def _probabilities(table: pd.DataFrame) -> np.ndarray:
    return table.iloc[:, 1:-1].to_numpy()


def _category_colors(adata: AnnData, result: Result) -> Colors:
    levels = result["categories"]
    return colors_of(pd.Series(pd.Categorical(levels, levels), name=result["params"]["variable"]), adata)


def _roc_curves(ax: Axes, tables: dict[str, pd.DataFrame]) -> None:
    """Draw each model's curve: of the second of two categories, or else the mean over all."""
    from sklearn.metrics import roc_curve

    observed = tables[OURS]["observed"].cat
    for name, table in reversed(tables.items()):
        curves = [roc_curve(observed.codes == at, own)[:2] for at, own in enumerate(_probabilities(table).T)]
        false, true = curves[1]
        if len(curves) > 2:
            false = np.linspace(0, 1, 201)
            true = np.mean([np.interp(false, *curve) for curve in curves], axis=0)
        ax.plot([0, *false], [0, *true], color=_COLORS[name], linewidth=2.2 if name == OURS else 1)
    [chance] = ax.plot([0, 1], [0, 1], ":", color=MUTED, zorder=0)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    key_inside(
        ax, {name: symbol(_COLORS[name], "", "-") for name in tables} | {"chance": chance}, "lower right"
    )


def _survival_curves(ax: Axes, table: pd.DataFrame, variable: str) -> None:
    """Draw Kaplan-Meier curves of the halves with the higher and the lower predicted risk."""
    from scipy.stats import CensoredData, ecdf

    is_high, marks = table["predicted"].rank(method="first") > len(table) / 2, {}
    for name, half, color in (("low", table[~is_high], "#2166ac"), ("high", table[is_high], ACCENT)):
        times, censored = half["observed"].to_numpy(), ~half["event"].to_numpy(bool)
        left = ecdf(CensoredData.right_censored(times, censored)).sf
        ax.step([0, *left.quantiles], [1, *left.probabilities], where="post", color=color)
        ax.plot(times[censored], left.evaluate(times[censored]), "|", color=color, markersize=5, alpha=0.6)
        marks[f"{name} predicted risk ({len(half)})"] = symbol(color, "", "-")
    ax.set(ylabel="without an event", ylim=(0, 1.03))
    ax.set_xlabel(wrapped(variable), **AS_TYPED)
    key_inside(ax, marks | {"censored": symbol("0.4", "|")})


def _against_observed(ax: Axes, table: pd.DataFrame) -> None:
    size = np.clip(2000 / len(table), 4, 28)
    ax.scatter(table["observed"], table["predicted"], size, ACCENT, linewidths=0, alpha=0.8)
    line = ax.axline((table["observed"].mean(),) * 2, slope=1, linestyle=":", color=MUTED, zorder=0)
    ax.set(xlabel="observed", ylabel="predicted out of fold")
    key_below(ax, {"predicted = observed": line})


def _scores(ax: Axes, scores: pd.DataFrame, n_permutations: int) -> None:
    metric, rows = scores.attrs["metric"], -np.arange(len(scores))
    colors = [_COLORS[name] for name in scores.index]
    ax.hlines(rows, scores["low"], scores["high"], colors, linewidth=1.5)
    ax.scatter(scores["score"], rows, color=colors, zorder=3)
    chance = ax.axvline(0 if metric == "Spearman" else 0.5, linestyle=":", color=MUTED, zorder=0)
    for row, own in zip(rows, scores.itertuples(), strict=True):
        text = f"{own.score:.2f}, p {pvalue(own.pval, at_floor=own.pval * (n_permutations + 1) < 1.5)}"
        ax.annotate(text, (own.score, row), (0, 6), textcoords="offset points", ha="center", fontsize="small")
    ax.set_yticks(rows, scores.index)
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel=f"{metric}, with its 95% interval", ylim=(0.5 - len(scores), 0.7), xmargin=0.15)
    key_below(ax, {"chance": chance})


def _by_sample(ax: Axes, adata: AnnData, table: pd.DataFrame, result: Result) -> None:
    """Draw a bar for each sample, where there is no outcome to draw it against."""
    if "categories" in result:
        table, colors = table.sort_values(list(table.columns[1:-1])), _category_colors(adata, result)
        parts = _probabilities(table)
        for own, end, color in zip(parts.T, parts.cumsum(axis=1).T, colors.rgba, strict=True):
            ax.barh(range(len(table)), own, left=end - own, color=color)
        explain(ax, colors)
        ax.set(xlabel="probability", xlim=(0, 1))
    else:
        table = table.sort_values("predicted")
        ax.plot(table["predicted"], range(len(table)), "o", color=ACCENT)
        ax.set_xlabel("predicted" if result["metric"] == "Spearman" else "log hazard ratio")
    names = table.index if len(table) <= _MOST_NAMES else []
    ax.set_yticks(range(len(names)), names, fontsize=min(9, 220 / max(len(names), 1)), **AS_TYPED)


def _cells(ax: Axes, adata: AnnData, result: Result, cells: CellMap) -> None:
    scores, levels = (
        _inputs.read_column(adata, f"{result.key}_score").to_numpy(float),
        result.get("categories"),
    )
    if levels is not None and len(levels) > 2:
        categories = _inputs.read_column(adata, f"{result.key}_category")
        colors = _category_colors(adata, result)
        own = colors.rgba[pd.Index(levels).get_indexer(categories), :3]
        strength = np.nan_to_num(scores / np.nanmax(scores)).clip(0, 1)[:, None] ** 2
        shades = own * strength + 0.88 * (1 - strength)
        scatter_cells(ax, cells, c=shades[cells.rows])
        return explain(ax, colors)
    if levels is not None:
        ends = f"more in {levels[0]}", f"more in {levels[1]}"
    else:
        ends = AT_VALUES if result["metric"] == "Spearman" else AT_EVENTS
    return draw_cells(
        ax, cells, scores, np.isfinite(scores), label="correlation with the prediction", ends=ends
    )


@shared_docs
def predictions(
    adata: AnnData,
    *,
    basis: str | None = None,
    key: str = "predict_samples",
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the predictions against the outcome, and the score beside those of the baselines.

    The first panel has ROC curves for categories, a scatter for a quantity, or Kaplan-Meier curves for
    survival. Projected samples, and a fit with `cv=None`, get one panel with each sample's prediction.

    Parameters
    ----------
    adata
        The AnnData on which :func:`scdemd.tl.predict_samples` ran, or samples that were then projected on it.
    basis
        An embedding of the cells in `obsm`, such as `"umap"`, or `"auto"` for a layout of them. It adds a
        panel of the cells that the model relies on.
    {key}
    ax
        One axes per panel; or a single one, for the cells with `basis` and else for the first panel.
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.predict_samples(adata, "condition", n_permutations=99)
    >>> curves, scores, cells = scdemd.pl.predictions(adata, basis="pca", show=False)
    """
    result, table = load_prediction(adata, key), get.predictions(adata, key=key)
    variable, levels = result["params"]["variable"], result.get("categories")
    scores = get.prediction_scores(adata, key=key) if "scores" in result else None
    shown = (
        ["outcome", "scores"] if scores is not None else ["samples"] * table["predicted"].notna().any().item()
    )
    if basis is not None:
        cure = "Only a model that was fitted on the cells, after scdemd.tl.diffusion_emd, scores them."
        _inputs.lookup(f"{key}_score", _inputs.column_names(adata), "adata.obs", cure)
        cells = cell_map(adata, result["params"]["key"], None if basis == "auto" else basis)
        shown = ["cells"] if is_single(ax) else [*shown, "cells"]
    if not shown:
        raise ValueError("With `cv=None` and a value for every sample, nothing was predicted. Use `cv=5`.")

    axes = panels(ax, 1 if is_single(ax) else len(shown), size=(4.4, 3.9))
    known = table["observed"].notna()
    for name, panel in zip(shown, axes, strict=False):
        if name == "scores":
            _scores(panel, scores, result["params"]["n_permutations"])
        elif name == "samples":
            _by_sample(panel, adata, table[~known], result)
        elif name == "cells":
            _cells(panel, adata, result, cells)
        elif levels is not None:
            models = get.prediction_scores(adata, key=key).index
            _roc_curves(panel, {own: get.predictions(adata, model=own, key=key)[known] for own in models})
        elif "events" in result:
            _survival_curves(panel, table[known], variable)
        else:
            _against_observed(panel, table[known])
    title = f"{variable}: {levels[1]} vs {levels[0]}" if levels is not None and len(levels) == 2 else variable
    axes[0].set_title(wrapped(title, 44), fontsize="medium", **AS_TYPED)
    return finish(axes, ax, show)
