"""Descriptions of the parameters that several functions share."""

from __future__ import annotations

import re
import textwrap
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from collections.abc import Callable

Function = TypeVar("Function", bound="Callable")

_SHARED = {
    "adata": "Annotated cells.",
    "cohort": "Annotated cells, or an AnnData of samples: from :func:`scdemd.get.samples`, or your own\n"
    "with distances in `obsp`.",
    "sample_key": "The column of `obs` that tells each cell's sample. Cells without a value are left out.",
    "weights_key": "In place of `sample_key`, a matrix in `obsm` of non-negative weights, cells by samples.\n"
    "The columns of a DataFrame name the samples.",
    "use_rep": 'The coordinates: a key of `obsm`, or `"X"`. By default the PCA, else `X` if it has at most\n'
    "100 columns.",
    "n_pcs": "Use only this many leading coordinates.",
    "n_neighbors": "Size of a cell's neighbourhood, the cell included, as in scanpy.",
    "mask_obs": "Limit the samples' mass to these cells: a boolean array, or such a column of `obs`.\n"
    "The other cells still shape the manifold.",
    "mask_var": "Compare cells by these columns of `X`, such as a panel's markers: a boolean array, such a\n"
    "column of `var`, or a list of names.",
    "n_jobs": "Number of threads; -1 for all cores. By default numba's setting.",
    "client": "A `dask.distributed` client whose workers take the independent blocks of work.",
    "rng": "Seed or generator.",
    "key": "The `key_added` of the result to read. In an AnnData of samples, also a key of `obsp`.",
    "key_added": "The name under which the result is stored.",
    "copy": "Return a copy with the result, and leave the input as it is.",
    "variable": "A column of `obs` with one value per sample: two categories, ordered categories for a\n"
    'trend, or a quantity. `"a:b"` is the interaction of two.',
    "covariates": "Columns of `obs` to adjust for. Numbers count as continuous; make codes categorical.",
    "donor_key": "The column of `obs` that tells which samples come from the same donor. By default one\n"
    "named patient, donor, subject, individual, participant, mouse or animal, with or without an id.\n"
    "`None` says that the samples are independent.",
    "event_key": "For survival: the column of `obs` that is 1 where the event was seen and 0 where the\n"
    "time is censored. The variable is then the time.",
    "groups": "Two values to compare, `(test, reference)`, or one to compare with the rest. By default the\n"
    "reference is the healthy, control, untreated or earlier one where the names tell, else the first.",
    "n_permutations": "Number of permutations of the samples.",
    "palette": "Colours for categories: a list, a mapping or the name of a colour map. By default those\n"
    "that scanpy stored in `uns`, else matplotlib's.",
    "ax": "Axes to draw in, one per panel.",
    "show": "Show the figure and return nothing. With `False`, return the axes. By default the figure is\n"
    "shown unless `ax` is given.",
}
#: The parameter that an entry describes, where it has another name.
_PARAMETER = {"cohort": "adata"}


def shared_docs(function: Function) -> Function:
    """Replace each line `{name}` of a docstring with that shared parameter's entry."""

    def entry(match: re.Match[str]) -> str:
        indent, name = match.groups()
        return f"{indent}{_PARAMETER.get(name, name)}\n{textwrap.indent(_SHARED[name], indent + '    ')}"

    function.__doc__ = re.sub(r"(?m)^( *)\{(\w+)\}$", entry, function.__doc__ or "")
    return function
