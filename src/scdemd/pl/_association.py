"""The variance that each variable explains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import get
from .._docs import shared_docs
from ._figure import (
    ACCENT,
    AS_TYPED,
    AT_MOST,
    MUTED,
    as_percent,
    finish,
    name_rows,
    note_rows,
    panels,
    pvalue,
    wrapped,
)
from ._legends import key_below, symbol

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

#: The customary level of a test.
_LEVEL = 0.05


def _note(row: Any, *, adjusted: bool) -> str:
    """Return a variable's p-values, and what else a reader must know to judge its bar."""
    at_floor = bool(np.isclose(row.pval, row.min_pval, atol=0))
    note = f"p {pvalue(row.pval, at_floor=at_floor)}"
    note += f", adjusted {pvalue(row.pval_adj, at_floor=at_floor)}" * adjusted
    remarks = {
        "in a small population": row.pval_adj <= _LEVEL < row.broad_pval,
        "unequal spread": row.spread_pval <= _LEVEL,
    }
    return f"{note}\n{', '.join(text for text, holds in remarks.items() if holds)}".strip()


def _design(row: Any) -> str:
    parts = [
        f"given {row.covariates}" * bool(row.covariates),
        f"donors: {row.donor_key}" * bool(row.donor_key),
    ]
    return "; ".join(filter(None, parts))


@shared_docs
def association(
    adata: AnnData, *, key: str = "sample_association", ax: Axes | None = None, show: bool | None = None
) -> Axes | list[Axes] | None:
    """Draw the variance that each tested variable explains beyond chance, with its p-values.

    Bars are `r2_adj` of :func:`scdemd.get.association`, in red where the adjusted p is at most 0.05.

    Parameters
    ----------
    {cohort}
    {key}
    {ax}
    {show}

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 12)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.tl.sample_association(adata, ["condition", "age"])
    >>> scdemd.pl.association(adata)
    """
    table = get.association(adata, key=key)
    # Format 1 has only the plain share.
    share, label = ("r2_adj", " beyond chance") if table["r2_adj"].notna().any() else ("r2", "")
    table = table.sort_values(share)
    rows, passed = list(table.itertuples()), table["pval_adj"] <= _LEVEL
    names, designs = [wrapped(name) for name in table.index], [_design(row) for row in rows]
    if len(set(designs)) == 1:
        label += f"\n{wrapped(designs[0], 44)}".rstrip()
    else:
        names = [f"{name}\n{wrapped(own)}".strip() for name, own in zip(names, designs, strict=True)]

    n_lines = max(2, *(name.count("\n") + 1 for name in names))
    [panel] = panels(ax, size=(3.6, 0.75 + 0.19 * n_lines * len(table)))
    panel.barh(range(len(table)), table[share], 1.2 / n_lines, color=np.where(passed, ACCENT, MUTED))
    name_rows(panel, names)
    note_rows(panel, [_note(row, adjusted=len(table) > 1) for row in rows])
    panel.set_xlim(1.1 * min(table[share].min(), 0), 1.05 * max(table[share].max(), 0.05))
    panel.axvline(0, color="black", linewidth=0.8)
    panel.spines["left"].set_visible(False)
    panel.set_ylim(-0.5, len(table) - 0.5)
    as_percent(panel.xaxis)
    panel.set_xlabel(f"variance explained{label}", **AS_TYPED)
    shades = {f"adjusted p {AT_MOST} {_LEVEL}": ACCENT, f"adjusted p > {_LEVEL}": MUTED}
    key_below(panel, {text: symbol(color, "s") for text, color in shades.items()}, ncols=2)
    return finish([panel], ax, show)
