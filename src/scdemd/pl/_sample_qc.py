"""Quality figures per sample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _inputs, _stats, _store
from .._docs import shared_docs
from ._cohort import read_column
from ._colors import colors_of
from ._figure import ACCENT, MUTED, finish, is_single, panels
from ._legends import explain, key_below, symbol

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from ._colors import Palette

#: The customary bound on a robust z-score.
_OUTLIER = 3
#: Each figure's title, the sign of its bad side, and a level to mark with its meaning.
_FIGURES: dict[str, tuple[str, int, dict[str, float]]] = {
    "noise_floor": ("noise floor", 1, {}),
    "outlier_score": ("outlier score", 1, {"outliers lie above": _OUTLIER}),
    "mixing": ("mixing with other samples", -1, {"mixed as by chance": 1}),
    "off_manifold": ("share of cells off the manifold", 1, {}),
}
#: So many outliers and near duplicates are named.
_MOST_NAMED = 8


def _count_axis(ax: Axes, counts: np.ndarray) -> None:
    """Label the numbers of cells, on a logarithmic axis if they span a factor of ten."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    if (decades := np.log10(counts.max() / counts.min())) >= 1:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if decades < 2.2 else (1,), numticks=6))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter(lambda count, _: f"{count:,.0f}")
    ax.set_xlabel("cells")


def _mark_duplicates(ax: Axes, points: np.ndarray, pairs: np.ndarray, size: float) -> dict[str, Any]:
    """Ring near duplicates and join each to its nearest. Return the entry for the legend."""
    from matplotlib.collections import LineCollection

    if not len(pairs):
        return {}
    ax.scatter(
        points[pairs[:, 0], 0],
        points[pairs[:, 0], 1],
        s=2 * size + 25,
        facecolors="none",
        edgecolors=ACCENT,
        linewidths=0.9,
    )
    ax.add_collection(LineCollection(list(points[pairs]), colors=ACCENT, linewidths=0.7, zorder=0.5))
    return {"near duplicates": symbol(ACCENT, "o", "-", markerfacecolor="white", linewidth=0.7)}


def _duplicate_pairs(cohort: _store.Cohort, quality: dict[str, np.ndarray]) -> np.ndarray:
    """Return each near duplicate's row with that of its nearest, the closest pairs first."""
    if not np.any(flagged := quality.get("near_duplicate", False)):
        return np.empty((0, 2), int)
    nearest, rows = _stats.nearest_by_row(cohort.square(), 1), np.flatnonzero(flagged)
    if not nearest.indices.size:
        return np.empty((0, 2), int)
    rows = rows[np.argsort(nearest.distances[rows, 0], kind="stable")]
    twins = nearest.indices[rows, 0]
    # In a table that was subset, a sample's twin may be gone.
    return np.column_stack([rows, np.where(np.isin(twins, rows), twins, rows)])


@shared_docs
def sample_qc(
    adata: AnnData,
    color: str | None = None,
    *,
    key: str = "diffusion_emd",
    palette: Palette = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw each quality figure of :func:`scdemd.get.samples` against cell count, and name its worst sample.

    Near duplicates, which differ no more than two draws from one sample, are ringed, and named beside the
    outlier score. Samples whose cell counts are unknown or all alike are drawn by rank.

    Parameters
    ----------
    {cohort}
    color
        A column of `obs` with one value per sample.
    {key}
    {palette}
    ax
        One axes per figure; or a single one, for the outlier score alone.
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 12)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.pl.sample_qc(adata, "condition")
    """
    from ._labels import label_points

    cohort, names = _store.read_cohort(adata, key), _inputs.as_names("color", color)
    quality = cohort.all_quality()
    figures = [name for name in _FIGURES if name in quality]
    if is_single(ax):
        figures = ["outlier_score"] if "outlier_score" in figures else figures[-1:]
    if not figures:
        raise ValueError("These samples have lost their quality figures. Run scdemd.get.samples again.")
    colors = colors_of(read_column(cohort, names[0]), adata, palette) if names else None
    pairs, counts = _duplicate_pairs(cohort, quality), quality.get("n_cells", np.zeros(1))
    has_counts, size = 0 < counts.min() < counts.max(), float(np.clip(3000 / len(cohort.ids), 8, 36))

    axes = panels(ax, len(figures), size=(3.7, 3.3))
    for panel, name in zip(axes, figures, strict=True):
        title, bad_side, levels = _FIGURES[name]
        worst_first = np.argsort(-bad_side * quality[name])
        points = np.column_stack([counts if has_counts else np.argsort(worst_first) + 1, quality[name]])
        panel.scatter(points[:, 0], points[:, 1], s=size, c=colors.rgba if colors else "C0", linewidths=0)
        marks, named = {}, [worst_first[0]]
        for meaning, level in levels.items():
            marks[meaning] = panel.axhline(level, color=MUTED, linestyle="--", linewidth=1, zorder=0)
        if name == "outlier_score":
            marks |= _mark_duplicates(panel, points, pairs, size)
            outliers = worst_first[: min(np.count_nonzero(quality[name] > _OUTLIER), _MOST_NAMED)]
            named = list(dict.fromkeys([*named, *outliers, *pairs[:_MOST_NAMED, 0]]))
        label_points(panel, cohort.ids[named], points[named], points)
        panel.set(xlabel="samples, by rank", ylabel=title)
        if has_counts:
            _count_axis(panel, counts)
        panel.margins(0.1)
        key_below(panel, marks)
    if colors:
        explain(axes[-1], colors, names[0])
    return finish(axes, ax, show)
