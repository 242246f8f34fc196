"""The columns of the coordinates: which are markers, and which would decide the distances alone."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._parallel import ranges
from .messages import lookup, quoted, warn
from .placeholders import R_MISSING

if TYPE_CHECKING:
    from anndata import AnnData

#: Channels of FCS files that describe the acquisition, and not the cell.
_NO_MARKER = re.compile(
    r"time|time(stamp|ms|s|sec)|hdrt|(event|cell)length|(event|file|sample)(id|index|no|num|number)?|beaddist"
)
#: A mass cytometer's pulse shape. One of these alone, such as a nucleus's width, can be a measurement.
_PULSE = {"center", "offset", "width", "residual"}
#: A marker with this many times the spread of all others together holds 99% of the variance. In 19 public
#: cohorts, the most is 1.5 times.
_DOMINANT_MARKER = 10
#: An embedding's first axis can rightly be much the longest, as along a trajectory.
_DOMINANT_AXIS = 300
#: A cell is wild at this many times the radius that holds nine cells in ten.
_WILD = 100
#: This many far cells can be each other's neighbours, and so a population.
_POPULATION = 15


@dataclass(frozen=True)
class Spread:
    """Coordinates, their centre, some cells' offsets from it, and the largest offset of any value."""

    x: np.ndarray
    centre: np.ndarray
    offsets: np.ndarray
    reach: float


def find_markers(adata: AnnData, mask_var: Any) -> np.ndarray:
    """Return the columns of `X` that `mask_var` chooses: by a mask, a column of `var`, or their names."""
    if isinstance(mask_var, str):
        cure = f"For one marker, pass [{mask_var!r}]." * (mask_var in adata.var_names)
        lookup(mask_var, adata.var.columns, "adata.var", cure)
        mask_var = np.asarray(adata.var[mask_var])
    values = pd.Series(list(mask_var) if pd.api.types.is_list_like(mask_var) else [], dtype=object)
    kind = pd.api.types.infer_dtype(values)
    if kind == "boolean" and len(values) == adata.n_vars:
        if isinstance(mask_var, pd.Series) and not mask_var.index.equals(adata.var_names):
            raise ValueError(
                "The index of `mask_var` is not adata.var_names. Reindex it, or pass its values."
            )
        names = adata.var_names[values.astype("boolean").to_numpy(bool, na_value=False)]
    elif kind == "string":
        names = pd.Index(values).unique()
    else:
        raise ValueError(
            f"`mask_var` must be True or False for each of the {adata.n_vars:,} features, name such a column "
            "of adata.var, or list the markers' names."
        )
    if not len(names):
        raise ValueError("`mask_var` leaves no feature. Set it to True for the markers to use.")
    for name in names[~names.isin(adata.var_names)]:
        lookup(name, adata.var_names, "adata.var_names")
    if len(twice := names.intersection(adata.var_names[adata.var_names.duplicated()])):
        raise ValueError(f"Several features are named {quoted(twice)}. Run adata.var_names_make_unique().")
    return adata.var_names.get_indexer_for(names)


def column_labels(adata: AnnData, key: str, width: int) -> np.ndarray:
    """Return the names of the first columns of `X` or `obsm[key]`, or else their positions as text."""
    names = adata.var_names if key == "X" else getattr(adata.obsm[key], "columns", range(width))
    return np.array([str(name) for name in list(names)[:width]], object)


def _leave_out(names: np.ndarray, where: str) -> str:
    if where != "adata.X":
        return "Compute the coordinates again without the features behind this"
    return f"Choose the markers with `mask_var`, such as mask_var=~adata.var_names.isin({names[:8].tolist()})"


def is_acquisition(names: np.ndarray) -> np.ndarray:
    """Flag the channels of a cytometer that are no markers."""
    words = [re.sub(r"[\W_]", "", name).casefold() for name in names]
    pulse = _PULSE if len(_PULSE.intersection(words)) > 2 else ()
    return np.array([word in pulse or _NO_MARKER.fullmatch(word) is not None for word in words], bool)


def check_channels(names: np.ndarray) -> None:
    """Refuse such channels as coordinates."""
    if len(found := names[is_acquisition(names)]):
        raise ValueError(
            f"adata.X has channels that describe the acquisition and not the cells: {quoted(found)}. "
            f"{_leave_out(found, 'adata.X')}."
        )


def check_finite(x: np.ndarray, where: str, names: np.ndarray | None = None) -> None:
    """Refuse coordinates with missing values or infinities, and name their columns if others are whole."""
    marked = x == np.float64(R_MISSING)
    bad = ~np.isfinite(x) | marked
    if not (n_bad := int(bad.any(axis=1).sum())):
        return
    what = f"R's missing integer ({R_MISSING})" if marked.any() else "NaN or infinite values"
    cause, columns = f"{where} has {what} in {n_bad:,} cell{'s' * (n_bad != 1)}", bad.any(axis=0)
    if names is None or columns.all():
        raise ValueError(f"{cause}. Remove those cells or fill them in.")
    cure = f"{_leave_out(names[columns], where)}."
    if n_bad < _POPULATION:
        cure = "Remove those cells or fill them in."
    elif where == "adata.X" and np.isnan(x).any():
        cure = f"That happens when samples with different panels are joined. {cure}"
    raise ValueError(f"{cause}, in the columns {quoted(names[columns])}. {cure}")


def _check_wild_cells(spread: Spread, where: str, names: np.ndarray, cell_names: pd.Index) -> None:
    """Refuse a few values, or one filler, that hold nearly all the variance. A far population is real."""
    x, centre = spread.x, spread.centre
    radii = np.hypot.reduce(spread.offsets, axis=1, initial=0)  # squares could overflow
    if not radii.any() or spread.reach < (
        limit := _WILD * np.quantile(radii[radii > 0], 0.9, method="lower")
    ):
        return
    far = np.concatenate([np.abs(x[rows] - centre).max(axis=1) for rows in ranges(len(x), 16384)])
    wild, tame = np.flatnonzero(far >= limit), radii[radii < limit]
    # Three times in norm is nine tenths of the variance.
    if np.hypot.reduce(far[wild]) < 3 * np.hypot.reduce(tame) * np.sqrt(len(x) / len(tame)):
        return
    cell = far.argmax()
    column = np.abs(x[cell] - centre).argmax()
    if len(wild) < _POPULATION or np.mean(far[wild] == far[cell]) > 0.5:
        raise ValueError(
            f"{where} has absurd values that hold nearly all its variance, such as {x[cell, column]:.10g} in "
            f"column {names[column]!r}. Remove or correct the cells {quoted(cell_names[wild], 3)}."
        )


def _check_dominant_columns(offsets: np.ndarray, where: str, names: np.ndarray) -> None:
    """Refuse a column that holds nearly all the variance, and name several markers that do so together."""
    deviations = offsets.std(axis=0)
    order = np.argsort(-deviations)[: np.count_nonzero(deviations)]
    if len(order) < 2:
        return
    deviations, names = deviations[order], names[order]
    rest = np.hypot.accumulate(deviations[:0:-1])[::-1]  # of all the columns after each
    if where == "adata.X" and len(order) > 2 and not all(name.isdigit() for name in names):
        dominant = deviations[:-1] > _DOMINANT_MARKER * rest
    else:
        # Wide gaps between clusters leave each cell's neighbours to the other columns, so they do not count.
        steps = np.diff(np.quantile(offsets[:, order[0]], np.linspace(0, 1, 129)))
        dominant = np.array([min(deviations[0], len(steps) * np.median(steps)) > _DOMINANT_AXIS * rest[0]])
    if not dominant[: len(order) // 2].any():
        return
    found = names[: dominant.argmax() + 1]
    cure = f"{_leave_out(found, where)}, or bring all features to one scale, as with arcsinh or sc.pp.scale."
    if len(found) == 1:
        raise ValueError(
            f"Column {found[0]!r} of {where} holds nearly all the variance, and would decide the distances "
            f"alone. {cure}"
        )
    warn(
        f"The columns {quoted(found)} of {where} hold nearly all the variance, and decide the distances. "
        f"{cure}"
    )


def check_spread(spread: Spread, where: str, names: np.ndarray, cell_names: pd.Index) -> None:
    """Refuse coordinates whose variance lies nearly all in a few values, or in one column."""
    _check_wild_cells(spread, where, names, cell_names)
    _check_dominant_columns(spread.offsets / spread.reach, where, names)
