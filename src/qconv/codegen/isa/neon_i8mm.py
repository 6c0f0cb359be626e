"""Arm64 with 8-bit matrix products: Neoverse V1, N2, Apple M2 and later."""

from collections.abc import Iterable, Sequence

from qconv.codegen.isa.dot import Dot, portable_dot
from qconv.codegen.isa.neon_dot import NeonDot
from qconv.codegen.vector import I8, I32, Function, Intrinsic, Pointer, Type, Value, concat


def _matrix_product(sums: Value, x: Value, w: Value) -> Value:
    """Two pixels by two channels, eight deep."""
    rows, columns = x.split(8), w.split(8)
    return portable_dot(sums, concat([rows[0], rows[0], rows[1], rows[1]]), concat(columns + columns))


_SMMLA = Intrinsic("llvm.aarch64.neon.smmla.v4i32.v16i8", "i8mm", _matrix_product)


class _MatrixDot(Dot):
    """Two pixels share each sum: the first one's register takes channels 0 and 1, the second one's 2 and 3."""

    def broadcast(self, inputs: Pointer, lanes: int) -> Value:
        return inputs.load(self.depth)

    def accumulate(self, f: Function, sums: list[Value], inputs: Iterable[Value], weights: Sequence[Value]) -> None:
        pixels = iter(inputs)
        pairs = [concat(pair) for pair in zip(pixels, pixels, strict=True)]
        for vector, four_channels in enumerate(weights):
            for half, w in enumerate(four_channels.split(16)):
                for pair, x in enumerate(pairs):
                    at = (2 * pair + half) * len(weights) + vector
                    sums[at] = self.multiply_add(f, sums[at], x, w)

    def rearranged(self, sums: list[Value], vectors: int) -> list[Value]:
        result: list[Value] = []
        for start in range(0, len(sums), 2 * vectors):
            for lanes in ((0, 1, 4, 5), (2, 3, 6, 7)):
                result += (sums[at].shuffle(lanes, sums[at + vectors]) for at in range(start, start + vectors))
        return result


class NeonI8mm(NeonDot):
    name = "neon-i8mm"
    features = (*NeonDot.features, "i8mm")

    @property
    def matrix_dot(self) -> Dot:
        def multiply_add(f: Function, *operands: Value) -> Value:
            return f.intrinsic(_SMMLA, Type(I32, 4), *operands)

        return _MatrixDot(I8, I8, 8, multiply_add, spare_registers=7, pixels_at_once=2)
