"""How users refer to a tensor: by its name in the file, or as `#N`, its position in a trace."""

import difflib
import re

from qconv.errors import InvalidValueError
from qconv.graph.lowered import Graph


def lookup(graph: Graph, text: str) -> str | None:
    names = graph.traced
    if text in names:
        return text
    if re.fullmatch(r"#[0-9]{1,9}", text) and int(text[1:]) < len(names):
        return names[int(text[1:])]
    return None


def find_tensor(graph: Graph, text: str) -> str:
    if (name := lookup(graph, text)) is not None:
        return name
    close = difflib.get_close_matches(text, graph.traced, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise InvalidValueError(
        f"tensor: expected a name from the model or #0 to #{len(graph.traced) - 1}, got {text!r}{hint}"
    )


class LooseNames:
    """Also finds a name that was changed to fit a file name or a C identifier, if only one tensor can be meant."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_letters: dict[str, list[str]] = {}
        for name in graph.traced:
            self._by_letters.setdefault(_letters(name), []).append(name)

    def find(self, text: str) -> str | None:
        if (name := lookup(self._graph, text)) is not None:
            return name
        found = self._by_letters.get(_letters(text), [])
        if found or not _letters(text):
            return found[0] if len(found) == 1 and _letters(text) else None
        if port := re.fullmatch(r"(in|out)put([0-9]{0,9})", _letters(text)):
            ports = self._graph.inputs if port[1] == "in" else self._graph.outputs
            if port[2] or len(ports) == 1:
                return ports[int(port[2] or 0)] if int(port[2] or 0) < len(ports) else None
        return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()
