"""Powers of the walk as short polynomials: Chebyshev series on the interval that holds its eigenvalues."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

#: The largest error in any eigenvalue's power: by default, and under `exact=True`.
FAST, EXACT = 2e-3, 1e-8
#: Fitted series leave rounding errors undamped, which would pile up. So later doublings are plain powers.
_LAST_FITTED = 64


def _nodes(n: int, lowest: float) -> np.ndarray:
    """Return Chebyshev nodes in [lowest, 1]."""
    return lowest + (np.cos((np.arange(n) + 0.5) * np.pi / n) + 1) / 2 * (1 - lowest)


@cache
def power_series(t: int, lowest: float, tolerance: float) -> np.ndarray:
    """Return the series of `x^t`, which has about `sqrt(t (1 - lowest) ln(1 / tolerance))` terms."""
    from scipy.fft import dct

    series = dct(_nodes(min(t, int(8 * np.sqrt(t))) + 1, lowest) ** t)
    series[0] /= 2
    tails = np.cumsum(np.abs(series)[::-1])[::-1]
    series = series[: max(2, np.count_nonzero(tails > tolerance * series.sum()))]
    return series / series.sum()  # conserves mass exactly


@cache
def doubling_series(t: int, lowest: float, likely_lowest: float, gain: float) -> np.ndarray:
    """Return a series that leads from time `t`, reached by such doublings, to `2 t`, within `FAST`.

    It need only be right for the modes that are still alive, which about halves the number of terms.
    A series this short hardly grows beyond its interval, so it is fitted from `likely_lowest` on.
    It amplifies rounding errors, which fill all modes, by about the norm of its terms: at most `gain`.
    """
    if not 1 < t <= _LAST_FITTED:
        return power_series(t, lowest, FAST)
    values = _nodes(256, likely_lowest)
    nodes = 2 * (values - lowest) / (1 - lowest) - 1
    earlier = [doubling_series(2**k, lowest, likely_lowest, gain) for k in range(t.bit_length() - 1)]
    alive = values * np.prod([chebyshev.chebval(nodes, series) for series in earlier], axis=0)
    for degree in range(1, t):
        terms = (chebyshev.chebvander(nodes, degree)[:, 1:] - 1) * alive[:, None]  # all zero at 1
        left, sizes, right = np.linalg.svd(terms, full_matrices=False)
        # Ridge regressions, of which the least damped one within the gain is taken.
        damping = np.geomspace(1e-10, 1, 81)[:, None]
        fits = (sizes / (sizes**2 + damping**2) * ((values ** (2 * t) - alive) @ left)) @ right
        series = np.column_stack([1 - fits.sum(axis=1), fits])
        best = series[np.argmax(np.linalg.norm(series, axis=1) <= gain)]
        if np.abs(terms @ best[1:] + alive - values ** (2 * t)).max() <= FAST:
            return best
    return power_series(t, lowest, 0)
