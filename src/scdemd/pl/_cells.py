"""Cells on an embedding, coloured by a signed value where they pass a threshold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _store
from .._inputs.coordinates import raw_coordinates
from .._parallel import threads
from .._stats.cell_layout import graph_coordinates, neighbor_layout
from ._colors import MISSING
from ._figure import as_map, find_basis, read_basis
from ._legends import signed_bar

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

#: More dots than this only hide each other; fewer are drawn where their layout must first be found.
_MOST_DOTS, _MOST_LAID_OUT = 100_000, 25_000
#: Colours saturate for the most extreme thousandth, so that a few cells do not leave the rest pale.
_SATURATION = 0.999
#: What negative and positive values mean, for a quantity and for a censored time.
AT_VALUES = "more at lower values", "more at higher values"
AT_EVENTS = "more with later events", "more with earlier events"


@dataclass(frozen=True)
class CellMap:
    """The rows of the cells to draw, in random order, with their places and the names of the axes."""

    rows: np.ndarray
    points: np.ndarray
    axis_names: tuple[str, str]


def _compared_in(adata: AnnData, key: str, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """Return the coordinates in which the run at `key` compared cells, or some from its graph."""
    result = _store.load(adata, key, "diffusion_emd", "manifold_emd")
    params = result["params"]
    if params.get("use_rep") in [*adata.obsm, "X"]:
        x, _ = raw_coordinates(adata, params["use_rep"], params.get("n_pcs"), params.get("mask_var"))
        return x, params["use_rep"].removeprefix("X_").upper()
    return graph_coordinates(_store.load_graph(adata, result), rng), "graph"


def cell_map(adata: AnnData, key: str, basis: str | None) -> CellMap:
    """Place cells by `basis`, else by their UMAP or t-SNE, else by their neighbours in the run at `key`."""
    rng = np.random.default_rng(0)
    basis = basis or find_basis(adata, "umap") or find_basis(adata, "tsne")
    basis = basis or next((name for name in adata.obsm if name.casefold() in ("umap", "tsne")), None)
    cure = "Run sc.tl.umap, or name another `basis`."
    x, name = read_basis(adata, basis, cure) if basis else _compared_in(adata, key, rng)
    rows = rng.choice(len(x), min(len(x), _MOST_DOTS), replace=False)
    rows = rows[np.isfinite(x[rows, : 2 if basis else None]).all(axis=1)]
    if x.shape[1] == 1:
        jitter = rng.uniform(0, np.ptp(x[rows]), len(rows))
        return CellMap(rows, np.column_stack([x[rows], jitter]), (name, "random spread"))
    if basis or x.shape[1] == 2 or len(rows) < 3:
        return CellMap(rows, x[rows, :2], (f"{name} 1", f"{name} 2"))
    rows = rows[:_MOST_LAID_OUT]
    with threads():
        return CellMap(rows, neighbor_layout(x[rows].astype(float), rng), ("layout 1", "layout 2"))


def scatter_cells(ax: Axes, cells: CellMap, which: np.ndarray | slice = slice(None), **style: Any) -> Any:
    """Draw some of a map's cells, at a size that suits the number of all."""
    as_map(ax, cells.axis_names)
    size = np.clip(25_000 / len(cells.rows), 0.6, 24)
    return ax.scatter(
        cells.points[which, 0], cells.points[which, 1], s=size, linewidths=0, rasterized=True, **style
    )


def draw_cells(
    ax: Axes,
    cells: CellMap,
    values: np.ndarray,
    passed: np.ndarray,
    *,
    label: str,
    ends: tuple[str, str],
    cmap: str = "RdBu_r",
) -> None:
    """Colour the cells that `passed` and leave the rest grey. `ends` say what low and high values mean."""
    colored = passed[cells.rows]
    scatter_cells(ax, cells, ~colored, color=MISSING)
    if passed.any():
        limit = float(np.quantile(np.abs(values[passed]), _SATURATION)) or 1
        shown = values[cells.rows[colored]]
        dots = scatter_cells(ax, cells, colored, c=shown, cmap=cmap, vmin=-limit, vmax=limit)
        signed_bar(ax, dots, label, ends)
