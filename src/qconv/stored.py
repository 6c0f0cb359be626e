"""Pickles that outlive the layout of this package: a public class's name, a format number and plain data.

The first release pickled each object's attributes under its private module's name. That counts as format 0.
tests/trust/test_pickles.py lists the private names that must therefore stay.
"""

from typing import Any, TypeAlias, TypeVar

from qconv.errors import UnsupportedError

FORMAT = 4
"""Raise it with any change to a state, and let `_restore` convert the earlier ones."""

State: TypeAlias = dict[str, Any]
_Class = TypeVar("_Class", bound=type)


def public(cls: _Class) -> _Class:
    """Make pickles name the class as `qconv.NAME`, wherever it is defined."""
    cls.__module__ = "qconv"
    return cls


class Stored:
    """The two hooks suit a dataclass whose fields are plain data. A field that a pickle lacks takes its default."""

    def _state(self) -> State:
        """Only public classes, NumPy's and the standard library's."""
        return dict(vars(self))

    def _restore(self, state: State, version: int) -> None:
        fields = getattr(self, "__dataclass_fields__", {})
        vars(self).update({name: state.get(name, field.default) for name, field in fields.items()} | state)
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __getstate__(self) -> tuple[int, State]:
        return FORMAT, self._state()

    def __setstate__(self, stored: tuple[int, State] | State) -> None:
        version, state = (0, stored) if isinstance(stored, dict) else stored
        if version > FORMAT:
            raise UnsupportedError(
                f"pickled {type(self).__name__}: expected format {FORMAT} or older, got {version}: upgrade qconv"
            )
        self._restore(state, version)
