"""What was prepared for each input size, up to a number of bytes."""

from typing import Generic, Protocol, TypeVar


class Sized(Protocol):
    def footprint(self) -> dict[int, int]: ...


Key = TypeVar("Key")
Value = TypeVar("Value", bound=Sized)


class Recent(dict[Key, Value], Generic[Key, Value]):
    """Reading is a plain `dict.get`. It takes no lock, so a fork cannot inherit one that is held."""

    MOST_BYTES = 2**28
    FEWEST_ENTRIES = 2

    def trim(self) -> bool:
        """Forget the oldest entries beyond the limit, and say whether there were any."""
        blocks, total, entries = set[int](), 0, list(self.items())
        for count, (key, value) in enumerate(reversed(entries), 1):
            footprint = value.footprint()
            total += sum(nbytes for block, nbytes in footprint.items() if block not in blocks)
            blocks.update(footprint)
            if total > self.MOST_BYTES and count > self.FEWEST_ENTRIES:
                self.pop(key, None)
        return len(self) < len(entries)
