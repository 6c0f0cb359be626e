"""A small typed vector language. Running Python code that uses it writes an LLVM function."""

from qconv.codegen.vector.function import Function, Intrinsic
from qconv.codegen.vector.pointer import Pointer
from qconv.codegen.vector.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Element, Type, element_of
from qconv.codegen.vector.value import Index, Value, clamp, concat, maximum, minimum, select

__all__ = [
    "BOOL", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64",
    "Element", "Function", "Index", "Intrinsic", "Pointer", "Type", "Value",
    "clamp", "concat", "element_of", "maximum", "minimum", "select",
]  # fmt: skip
