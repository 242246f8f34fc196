"""Two densities in one 32-bit word, which halves the memory traffic that limits a step on large graphs.

Each is a float32 below `2^-63`, cut to its sign, the lower 6 bits of its exponent and 9 bits of mantissa.
Shifts and masks convert it, so unlike IEEE half precision it needs nothing of the processor.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

#: Densities are scaled to start below this, which leaves a factor of 2^11 for the series' partial sums.
PEAK = 2.0**-74
#: Sums start from this and not from zero, to keep far tails out of the slow denormal range.
FLOOR = 2.0**-124
_SIGN, _KEPT, _HALF_OF_LAST = 1 << 31, 0x1FFF_C000, 1 << 13
#: The bits of 2^-118. Anything smaller is stored as zero.
_SMALLEST = 9 << 23


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def unpack(builder: Any, words: Any) -> list[Any]:
    """Emit the densities that a word or a vector of words holds. A float holds just itself."""
    if words.type != _like(words, ir.IntType(32)):
        return [words]
    halves = words, builder.shl(words, words.type(16))
    bits = [builder.and_(builder.ashr(half, words.type(2)), words.type(_SIGN | _KEPT)) for half in halves]
    return [builder.bitcast(own, _like(words, ir.FloatType())) for own in bits]


def pack(builder: Any, values: list[Any]) -> Any:
    """Emit the inverse of `unpack`, rounded to the nearest."""
    if len(values) == 1:
        return values[0]
    word, halves = _like(values[0], ir.IntType(32)), []
    for value in values:
        bits = builder.bitcast(value, word)
        size = builder.and_(builder.add(bits, word(_HALF_OF_LAST)), word(_KEPT))
        size = builder.select(builder.icmp_signed("<", size, word(_SMALLEST)), word(0), size)
        halves.append(builder.or_(builder.shl(size, word(2)), builder.and_(bits, word(_SIGN))))
    return builder.or_(halves[0], builder.lshr(halves[1], word(16)))


@intrinsic
def split(typing: Any, word: Any) -> Any:
    """Return a word's two densities; of a float, the second is zero."""
    number = word if isinstance(word, types.Float) else types.float32

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = unpack(builder, args[0])
        return context.make_tuple(builder, signature.return_type, [*values, values[0].type(0)][:2])

    return types.UniTuple(number, 2)(word), build


@intrinsic
def join(typing: Any, block: Any, first: Any, second: Any) -> Any:
    """Return the word of `block`'s type that holds two densities, or the first alone."""
    is_packed = not isinstance(block.dtype, types.Float)
    number = types.float32 if is_packed else block.dtype

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return pack(builder, args[1 : 2 + is_packed])

    return block.dtype(block, number, number), build
