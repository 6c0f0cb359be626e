"""The product of two computed operands. With constant weights it is a `Conv`."""

from dataclasses import dataclass

from qconv.arithmetic.expr import broadcast_shape, expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.summation import ProductOrder
from qconv.arithmetic.types import FLOAT32, FLOAT64, INT16, INT32, INT64, DType
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result
from qconv.graph.tensor import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Op):
    """Stacks of matrices of one type, whose leading axes broadcast. int16 sums in int32, any other type in itself."""

    order: ProductOrder | None = None
    """Set for floats."""
    requantizer: Requantizer | None = None
    clips_pairs: bool = False
    """Whether each two adjacent int16 products saturate at 16 bits."""

    def result(self, *inputs: Tensor) -> Result:
        a, b = inputs
        expect(a, (FLOAT32, FLOAT64) if self.order else (INT16, INT32, INT64))
        expect(b, (a.dtype,))
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise InvalidValueError(f"expected matrices that can be multiplied, got shapes {a.shape} and {b.shape}")
        if self.requantizer and self.requantizer.multipliers.size not in (1, b.shape[-1]):
            raise InvalidValueError(f"scales: expected 1 or one for each column of shape {b.shape}")
        dtype = self.requantizer.dtype if self.requantizer else self.sum_type(a.dtype)
        return (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), dtype

    @staticmethod
    def sum_type(dtype: DType) -> DType:
        return INT32 if dtype == INT16 else dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        a, b = inputs
        if b.data is not None:
            return len(b.shape) == 2
        return a.data is None and len(a.shape) == len(b.shape) > 2
