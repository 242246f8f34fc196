"""Points as panels of `STRIDE`, and the vector code that scores queries against them."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from .._parallel import compiled
from .simd import broadcast

#: Points are scored this many at a time, as one panel. Clusters and results are padded to a multiple of it.
STRIDE = 16
#: Queries that are scored together. Their sums just fit the sixteen registers of AVX2.
_TILE = 6
#: The squared distance of padding, and of neighbours that are not found yet.
FAR = 1e30
_FLOATS, _INTS = (ir.VectorType(kind, STRIDE) for kind in (ir.FloatType(), ir.IntType(32)))


def _data(context: Any, builder: Any, signature: Any, args: Any, at: int) -> Any:
    return context.make_array(signature.args[at])(context, builder, args[at]).data


def _vector_at(builder: Any, data: Any, start: Any) -> Any:
    """Emit a pointer to the `STRIDE` elements from `start`."""
    return builder.bitcast(builder.gep(data, [start]), ir.VectorType(data.type.pointee, STRIDE).as_pointer())


def _panel_product(height: int) -> Any:
    """Return a function that writes `tile @ panels[slot]` to `scores[slot]`, for tiles of this height.

    BLAS would copy both sides first, for each tile.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        queries, points, out = (_data(context, builder, signature, args, at) for at in range(3))
        depth, slot = args[3:]
        index, flags = depth.type, ("contract",)
        totals = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(height)]
        with cgutils.for_range(builder, depth) as axis:
            start = builder.mul(builder.add(builder.mul(slot, depth), axis.index), index(STRIDE))
            values = builder.load(_vector_at(builder, points, start), align=4)
            own = builder.gep(queries, [axis.index])
            for row, total in enumerate(totals):
                factor = broadcast(
                    builder, builder.load(builder.gep(own, [builder.mul(depth, index(row))])), STRIDE
                )
                term = builder.fmul(factor, values, flags=flags)
                builder.store(builder.fadd(builder.load(total), term, flags=flags), total)
        for row, total in enumerate(totals):
            start = builder.add(builder.mul(slot, index(height * STRIDE)), index(row * STRIDE))
            builder.store(builder.load(total), _vector_at(builder, out, start), align=4)

    @intrinsic
    def product(typing: Any, tile: Any, panels: Any, scores: Any, depth: Any, slot: Any) -> Any:
        return types.void(tile, panels, scores, types.intp, types.intp), build

    return product


_score_row, _score_tile = _panel_product(1), _panel_product(_TILE)


@intrinsic
def _below(typing: Any, scores: Any, start: Any, limit: Any) -> Any:
    """Return a bit mask of `scores.flat[start : start + STRIDE] < limit`, in one vector comparison."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _data(context, builder, signature, args, 0)
        values = builder.load(_vector_at(builder, data, args[1]), align=4)
        below = builder.fcmp_ordered("<", values, broadcast(builder, args[2], STRIDE))
        return builder.zext(builder.bitcast(below, ir.IntType(STRIDE)), ir.IntType(64))

    return types.uint64(scores, types.intp, types.float32), build


@intrinsic
def _insert(typing: Any, squared: Any, found: Any, start: Any, stop: Any, score: Any, point: Any) -> Any:
    """Insert `score` into the sorted `squared.flat[start:stop]`, and `point` alike. It takes no branch."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = [_data(context, builder, signature, args, at) for at in range(2)]
        new = [broadcast(builder, value, STRIDE) for value in args[4:]]
        before = [cgutils.alloca_once_value(builder, value) for value in new]
        one_down = _INTS(list(range(STRIDE - 1, 2 * STRIDE - 1)))
        with cgutils.for_range_slice(builder, args[2], args[3], args[2].type(STRIDE)) as (at, _):
            places = [_vector_at(builder, data, at) for data in arrays]
            old = [builder.load(place, align=4) for place in places]
            moved = [builder.shuffle_vector(builder.load(before[i]), old[i], one_down) for i in range(2)]
            gives_way, follows = (builder.fcmp_ordered(">", own[0], new[0]) for own in (old, moved))
            for i in range(2):
                value = builder.select(gives_way, builder.select(follows, moved[i], new[i]), old[i])
                builder.store(value, places[i], align=4)
                builder.store(old[i], before[i])

    return types.void(squared, found, types.intp, types.intp, types.float32, types.int32), build


@compiled
def pack(
    first: int,
    last: int,
    x: np.ndarray,
    centres: np.ndarray,
    bounds: np.ndarray,
    members: np.ndarray,
    packed: np.ndarray,
) -> None:
    """Lay out each cluster as panels whose product with `(q, 1, |q|^2)` is the squared distances.

    Coordinates are relative to the cluster's centre, which keeps float32 exact enough in tight clusters.
    """
    d = x.shape[1]
    for at in range(first, last):
        for place in range(bounds[at], bounds[at + 1]):
            panel, column, point = packed[place // STRIDE], place % STRIDE, members[place]
            norm = np.float32(0 if point >= 0 else 2 * FAR)
            for axis in range(d):
                value = x[point, axis] - centres[at, axis] if point >= 0 else np.float32(0)
                panel[axis, column] = -2 * value
                norm += value * value
            panel[d, column], panel[d + 1, column] = norm, 1


@compiled
def depths_behind(panels: np.ndarray, centre: np.ndarray, other: np.ndarray, out: np.ndarray) -> None:
    """Write how far a cluster's points lie behind the plane halfway between its centre and another."""
    d, gap = len(centre), np.float32(1 / FAR)
    for axis in range(d):
        gap += (other[axis] - centre[axis]) ** 2
    gap, row = np.sqrt(gap), np.empty(d + 2, np.float32)
    for axis in range(d):
        row[axis] = (other[axis] - centre[axis]) / (2 * gap)
    row[d], row[d + 1] = 0, gap / 2
    for slot in range(len(panels)):
        _score_row(row, panels, out, d + 2, slot)


@compiled
def gather(cluster: tuple[np.ndarray, ...], order: np.ndarray, out: tuple[np.ndarray, ...]) -> None:
    """Copy a cluster's points in `order` to `out`, and pad its last panel. Both are panels and members."""
    (source, members), (target, out_members), depth = cluster, out, cluster[0].shape[1]
    for place in range(len(order)):
        at, to = np.uint32(order[place]), np.uint32(place)
        for axis in range(depth):
            target[to // STRIDE, axis, to % STRIDE] = source[at // STRIDE, axis, at % STRIDE]
        out_members[place] = members[at]
    for place in range(len(order), len(order) + -len(order) % STRIDE):
        for axis in range(depth):
            target[place // STRIDE, axis, place % STRIDE] = 2 * FAR * (axis == depth - 2)


@compiled
def enter(
    queries: np.ndarray,
    active: np.ndarray,
    widths: np.ndarray,
    centre: np.ndarray,
    cluster: tuple[np.ndarray, ...],
    nearest: tuple[int, np.ndarray, np.ndarray],
) -> None:
    """Score each `active` query against as many panels as `widths` says, which must not fall."""
    (panels, members), (k, found, squared) = cluster, nearest
    d, width, hits = queries.shape[1], found.shape[1], np.empty(len(panels), np.int64)
    tile, scores = np.ones((_TILE, d + 2), np.float32), np.empty((len(panels), _TILE, STRIDE), np.float32)
    least = np.empty(STRIDE, np.float32)
    for first in range(0, len(active), _TILE):
        height = min(_TILE, len(active) - first)
        n_panels = widths[first + height - 1]
        for row in range(height):
            point, shifted, norm = queries[active[first + row]], tile[row], np.float32(0)
            for axis in range(d):
                shifted[axis] = point[axis] - centre[axis]
                norm += shifted[axis] * shifted[axis]
            shifted[d + 1] = norm
        for slot in range(n_panels):
            _score_tile(tile, panels, scores, d + 2, slot)
        for row in range(height):
            query, n_hits = active[first + row], 0
            radius = squared[query, k - 1]
            if radius >= np.float32(FAR) and k <= STRIDE:
                # Each place in the panels has its nearest point, so `k` lie within the furthest of those.
                least[:] = FAR
                for slot in range(n_panels):
                    for column in range(STRIDE):
                        least[column] = min(least[column], scores[slot, row, column])
                radius = np.nextafter(least.max(), np.float32(FAR))
            # Few panels hold a nearer point. Listing them first takes no branch.
            for slot in range(n_panels):
                hits[n_hits] = slot
                n_hits += _below(scores, (slot * _TILE + row) * STRIDE, radius) != 0
            for hit in range(n_hits):
                slot = hits[hit]
                mask = _below(scores, (slot * _TILE + row) * STRIDE, min(radius, squared[query, k - 1]))
                while mask:
                    place = np.int64(trailing_zeros(mask))
                    mask &= mask - np.uint64(1)
                    score, other = scores[slot, row, place], members[slot * STRIDE + place]
                    _insert(squared, found, query * width, (query + 1) * width, score, other)
