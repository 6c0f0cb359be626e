"""x86 with matrix registers: Sapphire Rapids and later servers."""

from collections.abc import Sequence

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa.avx512_vbmi import Avx512Vbmi
from qconv.codegen.isa.dot import portable_dot
from qconv.codegen.vector import I8, I32, I64, U8, U16, Element, Function, Index, Pointer, Value

REGISTERS, MOST_ROWS, ROW_BYTES = 8, 16, 64
_SHAPES_BYTES, _WIDTHS_AT, _ROWS_AT = 64, 16, 48
LANES = ROW_BYTES // I32.bytes


class Amx(Avx512Vbmi):
    name = "amx"
    features = (*Avx512Vbmi.features, "amx-tile", "amx-int8")
    has_matrix_registers = True


def configuration(shapes: Sequence[tuple[int, int]]) -> Array:
    """From each register's rows and the bytes in a row."""
    block = np.zeros(_SHAPES_BYTES, np.uint8)
    block[0] = 1
    block[_ROWS_AT:][: len(shapes)], block[_WIDTHS_AT::2][: len(shapes)] = zip(*shapes, strict=True)
    return block.view(np.int64)


class MatrixRegisters:
    """Eight registers of up to 16 rows, named by number. Strides count bytes.

    Their shapes are a state of the thread, which some libraries set once and rely on. So a task puts them back.
    """

    def __init__(self, f: Function, shapes: Pointer) -> None:
        self._f, self._shapes = f, shapes.view(U8)
        self._earlier_shapes = f.stack_array(_SHAPES_BYTES // I64.bytes)
        self._instruction("sttilecfg", self._earlier_shapes)
        self._instruction("ldtilecfg", self._shapes)

    def restore(self) -> None:
        self._instruction("ldtilecfg", self._earlier_shapes)

    def zero(self, register: int) -> None:
        self._instruction("tilezero", register)

    def load(self, register: int, source: Pointer, stride: Index) -> None:
        self._check(register, source, stride)
        self._instruction("tileloadd64", register, source, self._f.scalar(stride))

    def store(self, register: int, target: Pointer, stride: Index) -> None:
        self._check(register, target, stride)
        self._instruction("tilestored64", register, target, self._f.scalar(stride))

    def multiply_add(self, sums: int, inputs: int, weights: int, element: Element) -> None:
        """Each row of `inputs` is a pixel. Each row of `weights` holds four int8 weights for every lane."""
        self._instruction("tdpbusd" if element == U8 else "tdpbssd", sums, inputs, weights)

    def _instruction(self, name: str, *operands: int | Pointer | Value) -> None:
        self._f.effect(f"llvm.x86.{name}", *(self._f.constant(I8, x) if isinstance(x, int) else x for x in operands))

    def _shape(self, register: int) -> tuple[Value, Value]:
        rows, width = self._shapes + _ROWS_AT + register, (self._shapes + _WIDTHS_AT).view(U16) + register
        return rows.load().to(I64), width.load().to(I64)

    def _check(self, register: int, start: Pointer, stride: Index) -> None:
        if start.bounds:
            (rows, width), start = self._shape(register), start.view(U8)
            start.load()
            (start + ((rows - 1) * stride + width - 1)).load()


class PortableMatrixRegisters(MatrixRegisters):
    """What the instructions mean, with the registers in memory."""

    def __init__(self, f: Function, shapes: Pointer) -> None:
        self._f, self._shapes = f, shapes.view(U8)
        self._memory = f.stack_array(REGISTERS * MOST_ROWS * ROW_BYTES // I64.bytes).view(I32)

    def restore(self) -> None:
        pass

    def zero(self, register: int) -> None:
        for row in self._f.range(0, MOST_ROWS):
            self._row(register, row).store(self._f.constant(I32, 0, LANES))

    def load(self, register: int, source: Pointer, stride: Index) -> None:
        rows, width = self._shape(register)
        for row in self._f.range(0, rows):
            for lane in self._f.range(0, width // I32.bytes):
                (self._row(register, row) + lane).store(((source.view(U8) + row * stride).view(I32) + lane).load())

    def store(self, register: int, target: Pointer, stride: Index) -> None:
        for row in self._f.range(0, self._shape(register)[0]):
            (target.view(U8) + row * stride).view(I32).store(self._row(register, row).load(LANES))

    def multiply_add(self, sums: int, inputs: int, weights: int, element: Element) -> None:
        for pixel in self._f.range(0, self._shape(sums)[0]):
            for step in self._f.range(0, self._shape(weights)[0]):
                x = (self._row(inputs, pixel) + step).load().splat(LANES).view(element)
                total, w = self._row(sums, pixel), self._row(weights, step).load(LANES).view(I8)
                total.store(portable_dot(total.load(LANES), x, w))

    def _row(self, register: int, row: Index) -> Pointer:
        return self._memory + register * MOST_ROWS * LANES + row * LANES


def matrix_registers(f: Function, shapes: Pointer) -> MatrixRegisters:
    return (PortableMatrixRegisters if f.portable else MatrixRegisters)(f, shapes)
