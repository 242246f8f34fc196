"""Cell types by their change in abundance and in state, and the samples behind each finding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs, _store, get
from .._docs import shared_docs
from ._colors import colors_of
from ._contrast import directions, factor_names, fold_change_label
from ._figure import ACCENT, AS_TYPED, AT_MOST, MUTED, as_percent, finish, is_single, panels, pvalue, wrapped
from ._legends import explain, key_below, name_ends, symbol

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

#: By the tests that a type passes: none, abundance, state, both.
_FINDINGS = {"neither": MUTED, "abundance": ACCENT, "state": "#0072b2", "both": "#7b3294"}
#: The area in square points of a type with no part in the distance, and what the whole distance adds.
_LEAST_AREA, _WHOLE_AREA = 16, 400
#: So many types are named, the surest first, or all that pass.
_MOST_NAMED = 12


def _overview(ax: Axes, table: pd.DataFrame, alpha: float) -> dict[str, Any]:
    """Draw abundance against state. A type that had only one test lies at the edge of the other's axis."""
    from ._labels import label_points

    untested = table[["log2fc", "state_r2"]].isna().all(axis=1)
    rare, table = table.index[untested], table[~untested]
    finding = ((table["abundance_pval_adj"] <= alpha) + 2 * (table["state_pval_adj"] <= alpha)).to_numpy()
    points, colors = table[["log2fc", "state_r2"]].to_numpy(), np.array(list(_FINDINGS.values()))[finding]
    wide = 1.25 * np.nanmax(np.abs(points[:, 0]), initial=0.8)
    low, high = np.nanmin(points[:, 1], initial=0), np.nanmax(points[:, 1], initial=0.02)
    missing = np.isnan(points)
    points = np.where(missing, [-0.95 * wide, low - 0.12 * (high - low)], points)
    areas = _LEAST_AREA + _WHOLE_AREA * table["distance_share"].fillna(0).clip(0, 1).to_numpy()
    marks = {
        f"{name}: adjusted p {AT_MOST if at else '>'} {alpha:g}": symbol(color)
        for at, (name, color) in enumerate(_FINDINGS.items())
        if at in finding
    }
    shapes = ("o", ~missing.any(axis=1), ""), ("<", missing[:, 0], "abundance"), ("v", missing[:, 1], "state")
    for marker, own, test in (shape for shape in shapes if shape[1].any()):
        x, y = points[own].T
        ax.scatter(x, y, areas[own], colors[own], marker=marker, edgecolors="white", linewidths=0.5)
        if test:
            marks[f"too rare to test its {test}"] = symbol("0.4", marker)
    size = (_LEAST_AREA + 0.25 * _WHOLE_AREA) ** 0.5
    marks["area: 25% of the distance"] = symbol("0.4", markersize=size, markerfacecolor="none")
    if len(rare):
        marks[f"too rare to test: {_inputs.quoted(rare, 3)}"] = symbol("none")
    marks["no change"] = ax.axvline(0, color=MUTED, linestyle=":", zorder=0)
    ax.axhline(0, color=MUTED, linestyle=":", zorder=0)
    surest = np.lexsort((table[["abundance_pval", "state_pval"]].min(axis=1), finding == 0))
    named = surest[: max(_MOST_NAMED, np.count_nonzero(finding))]
    label_points(ax, table.index[named], points[named], points)
    ax.set(xlim=(-wide, wide), ylim=(low - 0.17 * (high - low), high + 0.15 * (high - low)))
    ax.set_ylabel("state: variance explained")
    as_percent(ax.yaxis)
    return marks


def _samples(ax: Axes, adata: AnnData, rows: pd.DataFrame, column: str, variable: str) -> dict[str, Any]:
    """Draw each sample's `column` against the variable. Return the entries of a legend."""
    rows, marks = rows[rows[column].notna()], {}
    y, style = rows[column].to_numpy(), {"s": np.clip(1500 / max(len(rows), 1), 5, 24), "linewidths": 0.6}
    split = _inputs.as_labels(rows["moderator"]) if _is_categorical(rows.get("moderator")) else None
    colors = colors_of(rows["moderator"], adata).rgba if "moderator" in rows else "0.35"
    if _is_categorical(rows["value"]):
        groups = _inputs.as_labels(rows["value"])
        width = 0.6 / (len(split.names) if split else 1)
        centres = groups.codes + ((split.codes + 0.5) * width - 0.3 if split else 0)
        x = centres + np.random.default_rng(0).uniform(-0.3, 0.3, len(y)) * width
        medians = pd.Series(y).groupby(centres).median()
        ax.hlines(medians, medians.index - 0.45 * width, medians.index + 0.45 * width, "black", linewidth=1.5)
        letters = max(34 // len(groups.names), 4)
        ax.set_xticks(range(len(groups.names)), [wrapped(name, letters) for name in groups.names], **AS_TYPED)
        ax.tick_params(axis="x", labelsize="small")
        ax.set_xlim(-0.5, len(groups.names) - 0.5)
        marks["median"] = symbol("black", "", "-")
    else:
        x = rows["value"].to_numpy(float)
        ax.locator_params(axis="x", nbins=4)
    if "donor" in rows:
        by_donor = (
            pd.DataFrame({"x": x, "y": y})
            .sort_values("x")
            .groupby(rows["donor"].reset_index(drop=True), observed=True)
        )
        for _, own in by_donor:
            [marks["same donor"]] = ax.plot(own["x"], own["y"], color=MUTED, linewidth=0.6, zorder=0)
    dots = ax.scatter(x, y, color=colors, **style)
    if "event" in rows:
        dots.set_facecolor(np.where(rows[["event"]] == 1, dots.get_facecolor(), 0).tolist())
        marks |= {"event": symbol("0.35"), "censored": symbol("0.35", markerfacecolor="none")}
    ax.set_xlabel(wrapped(variable, 40), **AS_TYPED)
    if column == "abundance":
        ax.set_ylabel("share of the sample's cells")
        as_percent(ax.yaxis)
    else:
        ax.set(ylabel="state, along the change", yticks=[])
    return marks


def _is_categorical(values: pd.Series | None) -> bool:
    return values is not None and _inputs.as_numbers(values) is None


def _findings(table: pd.DataFrame, alpha: float) -> list[tuple[str, str]]:
    """Return the types and tests that pass, the surest and largest first."""
    found = [
        (row[f"{test}_pval_adj"], -row["distance_share"], name, test)
        for name, row in table.iterrows()
        for test in ("abundance", "state")
        if row[f"{test}_pval_adj"] <= alpha
    ]
    return [(str(name), test) for *_, name, test in sorted(found)]


@shared_docs
def cell_type_association(
    adata: AnnData,
    *,
    key: str = "cell_type_association",
    alpha: float = 0.05,
    max_panels: int = 8,
    ncols: int = 3,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw each cell type's change in abundance against that in state, and the samples of those that pass.

    The numbers are those of :func:`scdemd.get.cell_type_association`. The fold change is measured against
    the types that do not change and allows for covariates, while the samples' shares are as counted.

    Parameters
    ----------
    {adata}
    {key}
    alpha
        The largest adjusted p-value that passes. Types that pass neither test are grey.
    max_panels
        So many findings, the surest first, get a panel with each sample's value.
    ncols
        Panels per row.
    ax
        One axes per panel; or a single one, for the first panel alone.
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(4000, 20, n_types=8, effect=1.5)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.cell_type_association(adata, "condition", "cell_type")
    >>> scdemd.pl.cell_type_association(adata)
    """
    _inputs.check_range("alpha", alpha, 0, 1, above=True)
    _inputs.check_count("max_panels", max_panels, 0)
    _inputs.check_count("ncols", ncols, 1)
    table, result = (
        get.cell_type_association(adata, key=key),
        _store.load(adata, key, "cell_type_association"),
    )
    samples = get.cell_type_association(adata, per_sample=True, key=key)
    findings = _findings(table, alpha)[: 0 if is_single(ax) else max_panels]
    variable, moderator = factor_names(result, samples)

    axes = panels(ax, 1 + len(findings), size=(3.7, 3.5), ncols=ncols)
    marks = _overview(axes[0], table, alpha)
    axes[0].set_xlabel(wrapped(f"abundance: {fold_change_label(result)}", 40))
    name_ends(axes[0], directions(result))
    key_below(axes[0], marks)
    for panel, (name, test) in zip(axes[1:], findings, strict=True):
        rows, pval = samples[samples["cell_type"] == name], table.loc[name, f"{test}_pval_adj"]
        key_below(panel, _samples(panel, adata, rows, test, variable), ncols=2)
        found = pvalue(pval, at_floor=table.loc[name, f"{test}_pval"] <= result["min_pval"] * (1 + 1e-9))
        title = f"{result['params']['cell_type_key']} {name}" if name.isdigit() else name
        panel.set_title(f"{wrapped(title)}\n{test}: adjusted p {found}", fontsize="medium", **AS_TYPED)
    if findings and moderator:
        explain(axes[-1], colors_of(samples["moderator"], adata), moderator)
    return finish(axes, ax, show)
