"""Float layers and matrix products, added in the order of each set of kernels."""

from dataclasses import replace
from typing import NamedTuple, Self

from qconv.arithmetic.expr import Term
from qconv.arithmetic.profile import LayerKind
from qconv.arithmetic.summation import ProductOrder
from qconv.arithmetic.tflite_rules import FloatKernels
from qconv.arithmetic.types import Array
from qconv.frontend.compositions import Emit, Last
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.tensor import Shape, Tensor
from qconv.graph.window import Window

_MOST_DEPTHWISE_TAPS = 25  # XNNPACK runs a larger window as a matrix product


class Filters(NamedTuple):
    """A layer's stored weights in `Conv`'s order, and how they meet its input."""

    kind: LayerKind
    weights: Array
    window: Window = Window()
    groups: int = 1

    @classmethod
    def transposed(cls, weights: Array, window: Window, image: Shape, output: Shape) -> Self:
        """`window` is that of the convolution which takes the output back to the input. Its leading pad counts."""
        uncropped = replace(window, before=(0, 0), after=(0, 0)).transposed_size(image)
        after = tuple(full - lead - size for full, lead, size in zip(uncropped, window.before, output, strict=True))
        return cls("transposed", weights, replace(window, after=after))

    @property
    def bias_index(self) -> int:
        """Among the inputs of the file's node."""
        return 3 if self.kind == "transposed" else 2

    @property
    def operator(self) -> type[Conv]:
        return TransposedConv if self.kind == "transposed" else Conv


def float_product(
    emit: Emit, kernels: FloatKernels, x: Tensor, right: Filters | Tensor, bias: Array | None = None
) -> Last:
    """`x` times stored filters or a stack of matrices, plus a `bias` for each filter or column of one matrix."""
    if isinstance(right, Tensor):
        product = MatMul(order=ProductOrder.chain(fused=kernels == "xnnpack"))
        return (product, x, right) if bias is None else (Map(_biased, bias=bias), emit(product, x, right))
    order, bias_leads = _order(kernels, right)
    op = right.operator.of_floats(right.weights, order, right.window, right.groups, True, bias if bias_leads else None)
    return (op, x) if bias is None or bias_leads else (Map(_biased, bias=bias), emit(op, x))


def _biased(sums: Term, *, bias: Array) -> Term:
    return sums + bias


def _order(kernels: FloatKernels, filters: Filters) -> tuple[ProductOrder, bool]:
    """With whether the sum starts from the bias."""
    kind, weights, window, groups = filters
    if kernels == "xnnpack":
        one_to_one = kind != "transposed" and len(weights) == groups and weights.shape[-1] == 1
        by_columns = one_to_one and window.taps <= _MOST_DEPTHWISE_TAPS
        return ProductOrder.chain(fused=True, taps="columns" if by_columns else "rows"), True
    if kernels == "optimized" and kind == "transposed":
        return ProductOrder(weights.shape[-1], fused=False, taps="backwards"), False
    # A transposed convolution goes through its inputs in order, and so meets each output's taps from the last.
    order = ProductOrder.chain(fused=False, taps="backwards" if kind == "transposed" else "rows")
    return order, kernels == "optimized" and kind == "depthwise"


def is_exact(kernels: FloatKernels, kind: LayerKind) -> bool:
    """The optimized kernels leave most products to Eigen, whose blocks follow the sizes of the CPU's caches."""
    return kernels != "optimized" or kind in ("depthwise", "grouped")
