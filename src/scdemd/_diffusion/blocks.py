"""The compiled loops of the diffusion operator, on blocks of densities.

A block is a C-ordered array of cells by `WORDS`, so a cell's row is one cache line. A word is a float, or
holds two packed densities: word `w` then has the lanes `w` and `WORDS + w`. The densities in a block
count in multiples of a `unit`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._graph.simd import aligned_empty, broadcast
from .._parallel import compiled, over_rows
from .packing import FLOOR, join, pack, split, unpack

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._graph import Walk

WORDS = 16
#: Rows in one piece of work for a thread.
_ROWS = 8192
#: Rows are fetched this many edges before they are needed.
_AHEAD = 256
#: Rows that are summed in single precision.
_SUMMED = 1024


def _prefetch(builder: Any, address: Any) -> None:
    """Emit a request for memory that will be read soon."""
    integer = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, integer, integer, integer])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(prefetch, [builder.bitcast(address, cgutils.voidptr_t), integer(0), integer(3), integer(1)])


@intrinsic
def _update_row(
    typing: Any, data: Any, indices: Any, start: Any, stop: Any, row: Any, blocks: Any, factors: Any
) -> Any:
    """With `blocks = (out, u, v, w)`, set a row of `out` to `factors` times that of `(u, v, w, P u)`.

    The row of `P` is `data[start:stop]`. Left to itself, the compiler stores its sum after every edge.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_value_type(data.dtype), WORDS)
        line = ir.VectorType(context.get_value_type(blocks.dtype.dtype), WORDS)
        weights, columns = (
            context.make_array(data)(context, builder, args[0]),
            context.make_array(indices)(context, builder, args[1]),
        )
        out, *sources = (
            builder.bitcast(context.make_array(blocks.dtype)(context, builder, block).data, line.as_pointer())
            for block in cgutils.unpack_tuple(builder, args[5])
        )
        *own_factors, factor = cgutils.unpack_tuple(builder, args[6])

        def load(source: Any, at: Any) -> Any:
            return builder.load(builder.gep(source, [at]), align=4)

        def add_scaled(sums: list[Any], scalar: Any, terms: list[Any]) -> list[Any]:
            scale, flags = broadcast(builder, scalar, WORDS), ("contract",)
            products = [builder.fmul(scale, term, flags=flags) for term in terms]
            return [builder.fadd(*pair, flags=flags) for pair in zip(sums, products, strict=True)]

        floors = [vector(FLOOR)] * (1 if line == vector else 2)
        # Alternate edges have sums of their own, so that one addition need not wait for the last.
        even, odd = ([cgutils.alloca_once_value(builder, floor) for floor in floors] for _ in range(2))
        ahead = args[3].type(_AHEAD)
        has_room = builder.icmp_signed("<", builder.add(args[3], ahead), columns.nitems)
        coming = builder.gep(columns.data, [builder.select(has_room, ahead, ahead.type(0))])

        def add_edge(totals: list[Any], edge: Any) -> None:
            _prefetch(builder, builder.gep(sources[0], [load(coming, edge)]))
            terms = unpack(builder, load(sources[0], load(columns.data, edge)))
            sums = add_scaled([builder.load(total) for total in totals], load(weights.data, edge), terms)
            for total, value in zip(totals, sums, strict=True):
                builder.store(value, total)

        first, last, index = args[2], args[3], args[3].type
        single = builder.and_(builder.sub(last, first), index(1))
        with builder.if_then(builder.trunc(single, ir.IntType(1))):
            add_edge(odd, first)
        with cgutils.for_range_slice(builder, builder.add(first, single), last, index(2)) as (edge, _):
            add_edge(even, edge)
            add_edge(odd, builder.add(edge, index(1)))
        sums = [builder.fadd(builder.load(a), builder.load(b)) for a, b in zip(even, odd, strict=True)]
        result = add_scaled(floors, factor, sums)
        for own_factor, source in zip(own_factors, sources, strict=True):
            result = add_scaled(result, own_factor, unpack(builder, load(source, args[4])))
        builder.store(pack(builder, result), builder.gep(out, [args[4]]), align=4)

    return types.void(data, indices, types.intp, types.intp, types.intp, blocks, factors), build


@compiled
def _update_rows(
    start: int,
    stop: int,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    blocks: tuple[np.ndarray, ...],
    factors: tuple[float, ...],
) -> None:
    for row in range(start, stop):
        _update_row(data, indices, indptr[row], indptr[row + 1], row, blocks, factors)


def new_block(n_rows: int, dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised block whose rows do not straddle cache lines."""
    return aligned_empty((n_rows, WORDS), dtype)


def _combine(walk: Walk, blocks: tuple[np.ndarray, ...], factors: tuple[float, ...]) -> None:
    """With `blocks = (out, u, v, w)`, set `out` to the sum of `factors` times `(u, v, w, P u)`."""
    matrix, typed = walk.matrix, tuple(np.array(factors, walk.degree.dtype))
    over_rows(
        _update_rows, len(walk.degree), matrix.data, matrix.indices, matrix.indptr, blocks, typed, size=_ROWS
    )


def apply_series(
    walk: Walk, series: np.ndarray, x: np.ndarray, out: np.ndarray, spare: np.ndarray
) -> np.ndarray:
    """Write a Chebyshev series of `P`, times `x`, to `out`: Clenshaw's recurrence, in one pass per term."""
    slope = 2 / (1 - walk.lowest)
    (newer, scale), (older, older_scale) = (x, series[-1]), (x, 0.0)
    for order in reversed(range(len(series) - 1)):
        target, twice = spare if order % 2 else out, scale * (2 if order else 1)
        _combine(
            walk, (target, newer, older, x), (twice * (1 - slope), -older_scale, series[order], twice * slope)
        )
        (newer, scale), (older, older_scale) = (target, 1.0), (newer, scale)
    return out


def polynomials(walk: Walk, x: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the Chebyshev polynomials of `P`, times `x`, in rising order. `x` and each are overwritten."""
    slope, newer, older = 2 / (1 - walk.lowest), x, new_block(len(x), x.dtype)
    yield x
    _combine(walk, (older, x, x, x), (1 - slope, 0, 0, slope))
    while True:
        newer, older = older, newer
        yield newer
        _combine(walk, (older, newer, older, newer), (2 * (1 - slope), -1, 0, 2 * slope))


@compiled
def fill(
    out: np.ndarray, unit: float, degree: np.ndarray, measures: tuple[np.ndarray, ...], offset: np.ndarray
) -> None:
    """Write the rows of a CSR matrix of measures, less `offset`, as densities."""
    data, indices, indptr = measures
    for row in range(len(out)):
        value = -offset[row] / (degree[row] * unit)
        word = join(out, value, value)
        for at in range(WORDS):
            out[row, at] = word
    for lane in range(len(indptr) - 1):
        for entry in range(indptr[lane], indptr[lane + 1]):
            row = indices[entry]
            value, (first, second) = data[entry] / (degree[row] * unit), split(out[row, lane % WORDS])
            out[row, lane % WORDS] = join(
                out, first + value * (lane < WORDS), second + value * (lane >= WORDS)
            )


@compiled
def mix(
    start: int,
    stop: int,
    out: np.ndarray,
    unit: float,
    degree: np.ndarray,
    measures: tuple[np.ndarray, ...],
    weights: np.ndarray,
) -> None:
    """Write signed sums of the rows of a CSC matrix as densities, with `weights` as measures by lanes."""
    (data, indices, indptr), total = measures, np.empty(2 * WORDS)
    for row in range(start, stop):
        total[:], scale = 0, 1 / (degree[row] * unit)
        for entry in range(indptr[row], indptr[row + 1]):
            value, own = data[entry] * scale, weights[indices[entry]]
            for lane in range(2 * WORDS):
                total[lane] += value * own[lane]
        for at in range(WORDS):
            out[row, at] = join(out, total[at], total[WORDS + at])


@compiled
def read(block: np.ndarray, unit: float, rows: np.ndarray, out: np.ndarray) -> None:
    """Write the densities of the first lanes in `rows`. A row of -1 has none."""
    for at, row in enumerate(rows):
        words, own, scale = block[row], out[at], unit * (row >= 0)
        for lane in range(min(len(own), WORDS)):
            own[lane] = split(words[lane])[0] * scale
        for lane in range(len(own) - WORDS):
            own[WORDS + lane] = split(words[lane])[1] * scale


@compiled
def pool(block: np.ndarray, unit: float, degree: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mass, as lanes by groups."""
    out = np.zeros((len(groups) - 1, 2 * WORDS), degree.dtype)
    for group in range(len(groups) - 1):
        total = out[group]
        for row in range(groups[group], groups[group + 1]):
            words, scale = block[row], degree.dtype.type(degree[row] * unit)
            for at in range(len(words)):
                first, second = split(words[at])
                total[at] += first * scale
                total[WORDS + at] += second * scale
    return out.T


@compiled
def row_norms(
    earlier: np.ndarray, later: np.ndarray, unit: float, degree: np.ndarray, skip: int
) -> np.ndarray:
    """Return each row's L2 norm in a band, without the first `skip` lanes."""
    out = np.empty(len(degree), np.float32)
    counts = (np.arange(WORDS) >= skip).astype(np.float32)
    for row in range(len(degree)):
        old, new, scale, total = earlier[row], later[row], np.float32(degree[row] * unit), np.float32(0)
        for at in range(len(new)):
            (a, b), (c, d) = split(old[at]), split(new[at])
            total += counts[at] * ((c - a) * np.float64(scale)) ** 2 + ((d - b) * np.float64(scale)) ** 2
        out[row] = np.sqrt(total)
    return out


@compiled
def lane_norms(earlier: np.ndarray, later: np.ndarray, unit: float, degree: np.ndarray) -> np.ndarray:
    """Return each lane's L1 norm in a band."""
    out, total = np.zeros(2 * WORDS), np.empty(2 * WORDS, degree.dtype)
    for start in range(0, len(degree), _SUMMED):
        total[:] = 0
        for row in range(start, min(start + _SUMMED, len(degree))):
            old, new, scale = earlier[row], later[row], degree.dtype.type(degree[row] * unit)
            for at in range(len(new)):
                (a, b), (c, d) = split(old[at]), split(new[at])
                total[at] += abs(c - a) * scale
                total[WORDS + at] += abs(d - b) * scale
        out += total
    return out


@compiled
def integrate(
    earlier: np.ndarray, later: np.ndarray, unit: float, measures: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a CSR matrix of measures times a band's densities, and the same of their absolute values."""
    data, indices, indptr = measures
    signed = np.zeros((len(indptr) - 1, 2 * WORDS), np.float32)
    absolute = np.zeros_like(signed)
    for measure in range(len(signed)):
        total, size = signed[measure], absolute[measure]
        for entry in range(indptr[measure], indptr[measure + 1]):
            old, new, scale = earlier[indices[entry]], later[indices[entry]], np.float32(data[entry] * unit)
            for at in range(len(new)):
                (a, b), (c, d) = split(old[at]), split(new[at])
                first, second = (c - a) * scale, (d - b) * scale
                total[at] += first
                total[WORDS + at] += second
                size[at] += abs(first)
                size[WORDS + at] += abs(second)
    return signed, absolute
