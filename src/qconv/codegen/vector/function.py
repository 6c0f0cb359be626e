"""Functions, their control flow, and the instructions of particular CPUs."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from qconv.codegen.vector.code import Code
from qconv.codegen.vector.pointer import FAULT_LABEL, Pointer
from qconv.codegen.vector.types import I64, Element, Type
from qconv.codegen.vector.value import Index, Value, constant


@dataclass(frozen=True)
class Intrinsic:
    """One machine instruction together with its meaning."""

    name: str
    feature: str
    portable: Callable[..., Value]
    """The same operation in plain vector code, to run where the instruction is missing."""


class Function:
    """`void name(int64 *table, int64 index)`: the one signature that kernels and their driver share."""

    def __init__(self, features: Collection[str] = (), portable: bool = False) -> None:
        self.code = Code()
        self.table = Pointer(self.code, I64, "%table")
        self.index = Value(self.code, Type(I64), "%index")
        self.hides_counters = False
        """Keeps LLVM from rewriting the addresses in loops, which takes it long and gains nothing in a long body."""
        self._features, self.portable = features, portable
        self._fault_flag: Pointer | None = None
        self._entry: list[str] = []

    def constant(self, element: Element, number: float, lanes: int | None = None) -> Value:
        return constant(self.code, Type(element, lanes), number)

    def scalar(self, index: Index) -> Value:
        return Value(self.code, Type(I64), self.index.like(index).name)

    def intrinsic(self, intrinsic: Intrinsic, result: Type, *arguments: Value) -> Value:
        # LLVM aborts the process on an instruction that the target lacks.
        if intrinsic.feature not in self._features:
            raise TypeError(f"{intrinsic.name} needs {intrinsic.feature}")
        if self.portable:
            return intrinsic.portable(*arguments)
        name = self.code.call(result.ir, intrinsic.name, [(value.type.ir, value.name) for value in arguments])
        return Value(self.code, result, name)

    def hint(self, name: str, *arguments: Value) -> None:
        """An instruction that changes no result."""
        if not self.portable:
            self.effect(name, *arguments)

    def effect(self, name: str, *arguments: Value | Pointer) -> None:
        """An instruction that gives no value."""
        self.code.call("void", name, [_operand(argument) for argument in arguments])

    def settle(self, value: Value) -> Value:
        """Have `value` computed here. LLVM otherwise regroups a chain of additions, and runs out of registers."""
        self.code.declarations["declare void @llvm.fake.use(...)"] = None
        self.code.do(f"call void (...) @llvm.fake.use({value.ir})")
        return value

    def range(self, start: Index, stop: Index, step: int = 1, carry: list[Any] | None = None) -> Iterator[Index]:
        """A loop at run time. The body may replace the values and pointers in `carry`, which then flow round it."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        known_to_run = isinstance(start, int) and isinstance(stop, int)
        state = carry if carry is not None else []
        with self.when(None if known_to_run else self.scalar(start) < stop, state):
            state.append(self.scalar(start))
            with self.loop(state) as repeat_if:
                index = state.pop()
                yield index.call("expect", 0) if self.hides_counters else index
                state.append(index + step)
                repeat_if(state[-1] < stop)
            state.pop()

    @contextmanager
    def loop(self, carry: list[Any]) -> Iterator[Callable[[Value], None]]:
        """A loop that runs at least once. The body ends by calling what this gives with the condition to go on."""
        code, head, after = self.code, self.code.fresh("loop"), self.code.fresh("after")
        initial, entered_from = [_operand(item) for item in carry], code.block
        code.do(f"br label %{head}")
        code.start_block(head)
        phis = len(code.lines)
        names = [code.fresh("%v") for _ in carry]
        carry[:] = map(_renamed, carry, names)

        def repeat_if(condition: Value) -> None:
            latest = [_operand(item)[1] for item in carry]
            code.lines[phis:phis] = [
                f"{name} = phi {type_} [{first}, %{entered_from}], [{last}, %{code.block}]"
                for name, (type_, first), last in zip(names, initial, latest, strict=True)
            ]
            code.do(f"br {condition.ir}, label %{head}, label %{after}")
            code.start_block(after)

        yield repeat_if

    @contextmanager
    def when(self, condition: Value | None, carry: list[Any] | None = None) -> Iterator[None]:
        """A block that runs if the condition holds, or always if there is none. `carry` is as in `range`."""
        carry = [] if carry is None else carry
        if condition is None:
            yield
            return
        code, body, after = self.code, self.code.fresh("then"), self.code.fresh("after")
        skipped, skipped_from = [_operand(item) for item in carry], code.block
        code.do(f"br {condition.ir}, label %{body}, label %{after}")
        code.start_block(body)
        yield
        taken, taken_from = [_operand(item)[1] for item in carry], code.block
        code.do(f"br label %{after}")
        code.start_block(after)
        carry[:] = [
            _renamed(item, code.assign(f"phi {type_} [{old}, %{skipped_from}], [{new}, %{taken_from}]"))
            for item, (type_, old), new in zip(carry, skipped, taken, strict=True)
        ]

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written in here, which must not branch, runs first of all."""
        body, self.code.lines = self.code.lines, self._entry
        yield
        self.code.lines = body

    def stack_array(self, entries: int) -> Pointer:
        with self.at_entry():
            return Pointer(self.code, I64, self.code.assign(f"alloca [{entries} x i64], align 64"))

    def call(self, function: Pointer, table: Pointer, index: Index) -> None:
        self.code.do(f"call void {function.address()}(ptr {table.address()}, {self.scalar(index).ir})")

    def on_fault_set(self, flag: Pointer) -> None:
        """An access out of bounds will store 1 here and return."""
        self._fault_flag = flag

    def text(self, name: str) -> str:
        """The finished function as an LLVM module."""
        self.code.do("ret void")
        if self._fault_flag:
            self.code.start_block(FAULT_LABEL)
            self._fault_flag.store(self.scalar(1))
            self.code.do("ret void")
        attributes = 'nounwind "min-legal-vector-width"="512" "probe-stack"="inline-asm" "no-builtins"'
        head = f"define void @{name}(ptr %table, i64 %index) {attributes} {{\nentry:"
        return "\n".join([*self.code.declarations, head, *self._entry, *self.code.lines, "}\n"])


def _operand(item: Value | Pointer) -> tuple[str, str]:
    return (item.type.ir, item.name) if isinstance(item, Value) else ("ptr", item.address())


def _renamed(item: Value | Pointer, name: str) -> Value | Pointer:
    return Value(item.code, item.type, name) if isinstance(item, Value) else replace(item, base=name, offset=0)
