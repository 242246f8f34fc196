"""How a matrix was made from counts, told from a few hundred of its rows.

Neither scanpy nor the files of other programs record the steps reliably, but the values show them. Once the
scaling and the logarithm are undone, a cell's values are whole multiples of its smallest, which is one count.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array

#: Undoing a scaling in float32 leaves about this much of a zero.
ZERO = 1e-4
#: A multiple of one count lies this near a whole number. By chance 1 value in 17 does.
_WHOLE_WITHIN = 0.03
#: The share of values that must. The rest may have been clipped, or belong to a cell without a single count.
_WHOLE_SHARE = 0.6
#: Higher counts have lost too many digits to the logarithm.
_HIGHEST_COUNT = 50
#: Cells that were normalised differ this much in their totals, through clipping or a few dropped genes.
_SAME_TOTAL = 0.02
#: No logarithm of an expression value is larger.
_MAX_LOGARITHM = 30
#: The logarithms of normalised cells' totals spread by less, even over a few variable genes.
_LOG_TOTALS_SPREAD = 1.0
#: So many cells show the form of all.
_CELLS = 48
#: A scaling is recovered where at least this share of the values is zero, and this share of genes has zeros.
_ZEROS, _GENES_WITH_ZEROS = 0.25, 0.9
#: Two counts lie at least so many times as high as one, even in counts per million.
_NEXT_COUNT = 1.03
#: A total is looked for until the shallowest cell would have so many counts; beyond, float32 cannot tell.
_DEEPEST, _TRIED_AT_ONCE = 30_000, 2000
#: The depths that the true total gives miss whole numbers by less; those of any other by 0.25 on average.
_DIVIDES_WITHIN = 0.08
#: Natural, binary and decimal logarithms, as the factor that turns each into a natural one; 0 for none.
_LOGARITHMS = 0.0, 1.0, float(np.log(2)), float(np.log(10))


@dataclass(frozen=True)
class Form:
    """Values that are `log1p(counts * unit) / log_factor`, where each cell has its own unit."""

    #: The natural logarithm of the base, or 0 without a logarithm.
    log_factor: float
    #: Whether the units differ from 1.
    normalized: bool
    #: Whether the counts are whole numbers, and so can be told from the values.
    whole: bool
    logged_twice: bool = False

    def without_log(self, values: np.ndarray) -> np.ndarray:
        """Undo the logarithm."""
        for _ in range(bool(self.log_factor) + self.logged_twice):
            values = np.expm1(np.minimum(values * self.log_factor, _MAX_LOGARITHM))
        return values

    def with_log(self, values: np.ndarray) -> np.ndarray:
        """Take the logarithm."""
        for _ in range(bool(self.log_factor) + self.logged_twice):
            values = np.log1p(values) / self.log_factor
        return values


@dataclass(frozen=True)
class Scaling:
    """Per feature, `(clip(values, low, high) - shift) / spread`. A spread of NaN could not be told."""

    shift: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, shift: np.ndarray, spread: np.ndarray, limit: float = np.inf) -> Scaling:
        """Return the scaling whose results are clipped at plus and minus `limit`."""
        return cls(shift, spread, shift - limit * spread, shift + limit * spread)

    @classmethod
    def none(cls, n_features: int) -> Scaling:
        """Return the scaling that changes nothing."""
        return cls.of(np.zeros(n_features), np.ones(n_features))

    @property
    def changes_nothing(self) -> bool:
        """Whether values stay as they are."""
        return not self.shift.any() and bool((self.spread == 1).all() and np.isinf(self.high).all())

    def __getitem__(self, features: np.ndarray) -> Scaling:
        return Scaling(self.shift[features], self.spread[features], self.low[features], self.high[features])

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scale dense values."""
        return (values.clip(self.low, self.high) - self.shift) / self.spread

    def undo(self, x: Matrix) -> Matrix:
        """Return the values before the scaling; 0 for a feature whose spread is not known."""
        if self.changes_nothing:
            return x
        spread, shift = (np.nan_to_num(each).astype(np.float32) for each in (self.spread, self.shift))
        values = to_array(x) * spread + shift
        values *= np.abs(values) > ZERO
        return values


def to_array(x: Matrix) -> np.ndarray:
    """Return a dense matrix."""
    return x if isinstance(x, np.ndarray) else x.toarray()


def with_data(like: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    """Return a matrix with other values in the same places."""
    return sparse.csr_array((data, like.indices, like.indptr), like.shape)


def per_entry(x: sparse.csr_array, per_cell: np.ndarray) -> np.ndarray:
    """Give each stored value its cell's number."""
    return np.repeat(per_cell, np.diff(x.indptr))


def nonzeros(x: Matrix) -> sparse.csr_array:
    """Return a sparse copy in float32 that stores no zero."""
    x = sparse.csr_array(x, dtype=np.float32, copy=True)
    x.eliminate_zeros()
    return x


def _smallest(x: sparse.csr_array) -> np.ndarray:
    """Return each cell's smallest stored value, or 1."""
    out, filled = np.ones(x.shape[0], x.dtype), np.diff(x.indptr) > 0
    out[filled] = np.minimum.reduceat(x.data, x.indptr[:-1][filled])
    return np.where(np.isfinite(out), out, 1)


def _is_clipped(values: sparse.csr_array, scaling: Scaling) -> np.ndarray:
    features = values.indices
    return (values.data > scaling.high[features] - ZERO) | (values.data < scaling.low[features] + ZERO)


def expression(values: sparse.csr_array, form: Form, scaling: Scaling) -> tuple[sparse.csr_array, np.ndarray]:
    """Return unscaled values without their logarithm, and what one count is worth in each cell."""
    data, units = form.without_log(values.data), np.ones(values.shape[0], np.float32)
    if form.whole and form.normalized and scaling.changes_nothing:
        units = _smallest(with_data(values, data))
    elif form.whole and form.normalized:
        clipped = _is_clipped(values, scaling)
        units = _smallest(with_data(values, np.where(clipped, np.inf, data)))
        # What was clipped from above is mostly one count of a rare gene.
        capped = values.data > scaling.high[values.indices] - ZERO
        data = np.where(capped, np.maximum(data, per_entry(values, units)), data)
    return with_data(values, data), units


def common_total(totals: np.ndarray) -> float | None:
    """Return the total that the cells share, if they do. Losses lower it, so the upper cells tell it."""
    if not (totals > 0).any():
        return None
    low, high = np.quantile(totals[totals > 0], [0.25, 0.9])
    return float(high) if high - low <= _SAME_TOTAL * high else None


def total_behind(units: np.ndarray, sums: np.ndarray) -> float | None:
    """Return the total that cells were normalised to before genes were dropped, which left these `sums`.

    One count is worth the total over the cell's depth, a whole number. So the total is the least number that
    all cells' units divide. The shallowest cells tell it, since they need the fewest digits.
    """
    largest = np.unique(units[sums > 0].astype(float))[::-1][:_CELLS]
    if len(largest) < _CELLS:
        return None
    least = int(np.median(sums) / largest[0])
    for start in range(max(least, 1), _DEEPEST, _TRIED_AT_ONCE):
        totals = largest[0] * np.arange(start, start + _TRIED_AT_ONCE)
        depths = totals[:, None] / largest
        if (fits := np.abs(depths - depths.round()).mean(axis=1) < _DIVIDES_WITHIN).any():
            return float(totals[fits.argmax()])
    return None


def _misses(counts: np.ndarray) -> float:
    """Return how far the typical one of these numbers is from a whole one."""
    return float(np.quantile(np.abs(counts - counts.round()), _WHOLE_SHARE)) if len(counts) else np.inf


def tell_form(x: Matrix, scaling: Scaling) -> Form | None:
    """Return the form in which `x` was before this scaling, if it shows whole counts or equal totals."""
    values = nonzeros(scaling.undo(x[:: x.shape[0] // _CELLS + 1]))
    if not values.nnz or values.data.min() < 0:
        return None
    kept = ~_is_clipped(values, scaling)
    forms = [Form(factor, True, True) for factor in _LOGARITHMS] + [Form(1.0, True, True, logged_twice=True)]
    misses, totals = {}, {}
    for form in forms if values.data.max() < _MAX_LOGARITHM else forms[:1]:
        linear, units = expression(values, form, scaling)
        totals[form] = common_total(linear.sum(axis=1))
        plain, multiples = linear.data[kept], (linear.data / per_entry(linear, units))[kept]
        if _misses(plain[plain < _HIGHEST_COUNT]) < _WHOLE_WITHIN / 10 and plain.min() > 0.5:
            return replace(form, normalized=False)
        misses[form] = _misses(multiples[(multiples > 1.001) & (multiples < _HIGHEST_COUNT)])
    if misses[best := min(misses, key=misses.__getitem__)] < _WHOLE_WITHIN:
        return best
    # A few cells, or cells with a few features, can have equal totals by chance.
    enough = min(values.shape) >= _CELLS // 2
    return next((replace(form, whole=False) for form, total in totals.items() if total and enough), None)


def looks_logged(values: Matrix) -> bool:
    """Tell logarithms from counts that are not whole: as exponents, counts give wildly different totals."""
    if values.max() >= _MAX_LOGARITHM:
        return False
    return bool(np.log1p(nonzeros(values).expm1().sum(axis=1)).std() < _LOG_TOTALS_SPREAD)


def find_limit(x: Matrix) -> float:
    """Return the `max_value` of a scaling. scanpy does not store it, but leaves it as features' maximum."""
    tops = to_array(x.max(axis=0)).ravel()
    top = float(tops.max())
    return top if top > 1 and (top == round(top) or np.count_nonzero(tops > top - ZERO) > 2) else np.inf


def _most_repeated(logs: np.ndarray) -> np.ndarray:
    """Return each column's commonest value but for NaN."""
    ordered = np.sort(logs, axis=0)
    tied = np.diff(ordered, axis=0) < ZERO
    ties = np.cumsum(tied, axis=0)
    runs = ties - np.maximum.accumulate(ties * ~tied, axis=0)
    return ordered[runs.argmax(axis=0), np.arange(logs.shape[1])]


def _lowest_repeated(logs: np.ndarray) -> np.ndarray:
    """Return each column's lowest value that comes twice, else its lowest. A value alone may be a stray."""
    ordered = np.sort(logs, axis=0)
    return ordered[(np.diff(ordered, axis=0) < ZERO).argmax(axis=0), np.arange(logs.shape[1])]


def _true_height(ones: np.ndarray, twos: np.ndarray) -> float:
    """Return `g` for which `expm1(g * twos) = 2 * expm1(g * ones)` in most cells."""
    heights = np.geomspace(1e-2, _MAX_LOGARITHM / 2, 512)
    ratios = np.log1p(2 * np.expm1(heights)) / heights  # falls from 2 toward 1
    return float(np.median(np.exp(np.interp(-twos / ones, -ratios, np.log(heights))) / ones))


def recover_scaling(x: np.ndarray, limit: float) -> Scaling | None:
    """Return the scaling of log-normalised counts from its result alone, if they are that.

    A gene's lowest value is its zero. Above it, one count lies at `height[cell] / spread[gene]`. Most values
    are one count, so the commonest ratio between two cells is that of their heights. That gives heights and
    spreads up to a common factor, which the way from one count to two fixes.
    """
    floor = x.min(axis=0)
    at_floor = x == floor
    has_zero = at_floor.sum(axis=0) > 1
    if at_floor.mean() < _ZEROS or has_zero.mean() < _GENES_WITH_ZEROS:
        return None
    usable = ~at_floor & (x < limit - ZERO) & has_zero
    with np.errstate(divide="ignore"):
        logs = np.where(usable, np.log(x - floor), np.nan)
    typical = np.argsort(usable.sum(axis=1))[len(x) // 2]
    if np.count_nonzero(shown := usable[typical]) < 2:
        return None
    heights = _most_repeated((logs[:, shown] - logs[typical, shown]).T)
    heights = _lowest_repeated((logs - _lowest_repeated(logs - heights[:, None])).T)
    spread = np.exp(-_lowest_repeated(logs - heights[:, None])).astype(float)
    above = np.where(usable, (x - floor) * spread, np.nan).T
    ones = _lowest_repeated(above)
    twos = _lowest_repeated(np.where(above > _NEXT_COUNT * ones, above, np.nan))
    if not (told := np.isfinite(twos)).any():
        return None
    factor = _true_height(ones[told], twos[told])
    # A gene seen in none of these cells is 0 or one count high, and its floor is -sqrt(p / (1 - p)).
    unseen = np.where(floor < 0, factor * np.nanmean(ones) * -floor / (1 + floor**2), 1)
    spread = np.where(np.isnan(spread), unseen, factor * spread)
    spread[~has_zero] = np.nan  # expressed in every cell, so its zero is not seen
    return Scaling.of(-floor * spread, spread, limit)
