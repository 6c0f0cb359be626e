"""A small cache that forgets its oldest entry."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(dict[Key, Value], Generic[Key, Value]):
    """Reading is a plain `dict.get`. It takes no lock, so a fork cannot inherit one that is held."""

    CAPACITY = 8

    def remember(self, key: Key, value: Value) -> Value:
        for stale in list(self)[: 1 - self.CAPACITY]:
            self.pop(stale, None)
        self[key] = value
        return value
