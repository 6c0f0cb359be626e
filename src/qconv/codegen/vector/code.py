"""The text of one function as it is being written."""


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self._names = 0

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def assign(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return name

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def call(self, result: str, name: str, arguments: list[tuple[str, str]]) -> str:
        """Call an LLVM intrinsic with (type, value) arguments."""
        self.declarations[f"declare {result} @{name}({', '.join(type_ for type_, _ in arguments)})"] = None
        call = f"call {result} @{name}({', '.join(f'{type_} {value}' for type_, value in arguments)})"
        if result == "void":
            self.do(call)
            return ""
        return self.assign(call)
