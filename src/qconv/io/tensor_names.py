"""Finds the tensor that a name in a dump stands for."""

import re
from functools import lru_cache

from qconv.graph.lowered import Graph
from qconv.graph.names import lookup


class LooseNames:
    """Also finds a name that was changed to fit a file name or a C identifier, if only one tensor can be meant."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_letters: dict[str, list[str]] = {}
        for name in graph.traced:
            self._by_letters.setdefault(_letters(name), []).append(name)
        self.find = lru_cache(256)(self._find)  # each row of a log may repeat the same words

    def _find(self, text: str) -> str | None:
        if (name := lookup(self._graph.traced, text)) is not None:
            return name
        found = self._by_letters.get(_letters(text), [])
        if found or not _letters(text):
            return found[0] if len(found) == 1 and _letters(text) else None
        if port := re.fullmatch(r"(in|out)put([0-9]{0,9})", _letters(text)):
            ports = self._graph.given if port[1] == "in" else self._graph.outputs
            if port[2] or len(ports) == 1:
                return ports[int(port[2] or 0)] if int(port[2] or 0) < len(ports) else None
        return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()
