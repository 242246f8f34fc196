"""The Kantorovich-Rubinstein dual of Diffusion EMD: the function on cells that attains a distance."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from .coarse import Coarse
    from .model import Model
    from .operator import Diffusion
    from .scales import Scales


def _coarse_part(coarse: Coarse, scales: Scales, mass: np.ndarray) -> np.ndarray:
    """Return, per group, the coarse bands' signs carried back to the start of the coarse scales."""
    total = np.zeros(mass.shape[1])
    # The operator is reversible: on functions it acts as on measures, between factors of the stationary mass.
    stationary = np.ones(len(total), mass.dtype)
    stationary[coarse.connected] = coarse.root_mass**2
    for weight, gains in zip(scales.weights[scales.fine :], scales.coarse_gains(coarse), strict=True):
        signs = stationary * np.sign(coarse.response(mass, gains))
        total += weight * coarse.response(signs, gains)[0] / stationary
    return total


def witness(operator: Diffusion, model: Model, difference: np.ndarray) -> np.ndarray:
    """Return `sum over bands of T^T sign(T difference)` on the cells, for a difference of measures."""
    scales, coarse, terms = model.scales, model.coarse, []
    bands = scales.of_doublings(operator.bands(sparse.csr_array(difference[None, model.order])))
    for weight, band in zip(scales.weights, islice(bands, scales.n_fine), strict=False):
        terms.append(weight * np.sign(band.change(np.arange(len(model.order)))[0], dtype=np.float32))
    if coarse is not None:
        terms.append(_coarse_part(coarse, scales, band.mass_after(coarse.groups))[coarse.group_of])

    # Band k adds its term at time 2^(k+1) and takes it away at 2^k. Horner's rule sums them in one sweep.
    total = terms.pop()
    for level in reversed(range(scales.fine)):
        total = operator.average(total + terms[level], 2**level) - terms[level]
    total = operator.average(total, 1)
    if islands := model.islands:
        mass = np.bincount(islands.of_rows, difference[model.order], len(islands.columns))
        total += (islands.columns @ np.sign(mass @ islands.columns))[islands.of_rows]
    return operator.on_cells(total)
