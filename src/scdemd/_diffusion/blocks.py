"""The compiled loops of the diffusion operator, on blocks of `LANES` densities at once.

A block is a C-ordered array of cells by `LANES`, so a cell's row is one vector register or two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._parallel import kernel, over_rows

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._graph import Walk

LANES = 16
#: Rows in one piece of work for a thread.
_ROWS = 8192
#: Rows are fetched this many edges before they are needed.
_AHEAD = 128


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
        vector = ir.VectorType(context.get_value_type(data.dtype), LANES)
        weights, columns = (
            context.make_array(data)(context, builder, args[0]),
            context.make_array(indices)(context, builder, args[1]),
        )
        out, *sources = (
            builder.bitcast(
                context.make_array(blocks.dtype)(context, builder, block).data, vector.as_pointer()
            )
            for block in cgutils.unpack_tuple(builder, args[5])
        )
        *own_factors, factor = cgutils.unpack_tuple(builder, args[6])

        def load(source: Any, at: Any) -> Any:
            return builder.load(builder.gep(source, [at]), align=4)

        def times(scalar: Any, values: Any) -> Any:
            first = builder.insert_element(ir.Constant(vector, None), scalar, ir.IntType(32)(0))
            spread = builder.shuffle_vector(
                first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
            )
            return builder.fmul(spread, values, flags=("contract",))

        # Starting just above zero keeps the far tails out of the slow denormal range.
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, [1e-30] * LANES))
        ahead = args[3].type(_AHEAD)
        has_room = builder.icmp_signed("<", builder.add(args[3], ahead), columns.nitems)
        coming = builder.gep(columns.data, [builder.select(has_room, ahead, ahead.type(0))])
        with cgutils.for_range(builder, args[3], start=args[2]) as edge:
            _prefetch(builder, builder.gep(sources[0], [load(coming, edge.index)]))
            term = times(load(weights.data, edge.index), load(sources[0], load(columns.data, edge.index)))
            builder.store(builder.fadd(builder.load(total), term, flags=("contract",)), total)
        result = times(factor, builder.load(total))
        for own_factor, source in zip(own_factors, sources, strict=True):
            result = builder.fadd(result, times(own_factor, load(source, args[4])), flags=("contract",))
        builder.store(result, builder.gep(out, [args[4]]), align=4)

    return types.void(data, indices, types.intp, types.intp, types.intp, blocks, factors), build


@kernel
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


def new_block(walk: Walk) -> np.ndarray:
    """Return an uninitialised block whose rows do not straddle cache lines."""
    n, dtype = len(walk.degree), walk.degree.dtype
    memory = np.empty((n + 1) * LANES, dtype)
    start = -memory.ctypes.data % 64 // dtype.itemsize
    return memory[start : start + n * LANES].reshape(n, LANES)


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
    slope, newer, older = 2 / (1 - walk.lowest), x, new_block(walk)
    yield x
    _combine(walk, (older, x, x, x), (1 - slope, 0, 0, slope))
    while True:
        newer, older = older, newer
        yield newer
        _combine(walk, (older, newer, older, newer), (2 * (1 - slope), -1, 0, 2 * slope))


@kernel
def fill(
    out: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    offset: np.ndarray,
    degree: np.ndarray,
) -> None:
    """Write sparse measures, less `offset`, as densities."""
    for cell in range(len(out)):
        value = -offset[cell] / degree[cell]
        for lane in range(out.shape[1]):
            out[cell, lane] = value
    for lane in range(len(indptr) - 1):
        for entry in range(indptr[lane], indptr[lane + 1]):
            out[indices[entry], lane] += data[entry] / degree[indices[entry]]


@kernel
def mix(
    out: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    degree: np.ndarray,
) -> None:
    """Write signed sums of all measures as densities, with `weights` as measures by `LANES`."""
    out[:] = 0
    for sample in range(len(indptr) - 1):
        for entry in range(indptr[sample], indptr[sample + 1]):
            cell = indices[entry]
            density = data[entry] / degree[cell]
            for lane in range(out.shape[1]):
                out[cell, lane] += density * weights[sample, lane]


@kernel
def pool(x: np.ndarray, degree: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sum a block of densities to mass, as lanes by groups."""
    out = np.zeros((len(groups) - 1, LANES), x.dtype)
    for group in range(len(groups) - 1):
        for cell in range(groups[group], groups[group + 1]):
            for lane in range(x.shape[1]):
                out[group, lane] += x[cell, lane] * degree[cell]
    return out.T


@kernel
def row_norms(earlier: np.ndarray, later: np.ndarray, degree: np.ndarray, first: int) -> np.ndarray:
    """Return each row's L2 norm in a band, over the lanes from `first` on."""
    out = np.empty(len(degree), np.float32)
    for cell in range(len(degree)):
        total = 0.0
        for lane in range(first, later.shape[1]):
            total += np.float64(later[cell, lane] - earlier[cell, lane]) ** 2
        out[cell] = np.sqrt(total) * degree[cell]
    return out


@kernel
def lane_norms(earlier: np.ndarray, later: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """Return each lane's L1 norm in a band."""
    total = np.zeros(LANES)
    for cell in range(len(degree)):
        for lane in range(later.shape[1]):
            total[lane] += abs(later[cell, lane] - earlier[cell, lane]) * degree[cell]
    return total
