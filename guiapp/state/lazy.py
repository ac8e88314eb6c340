"""A sequence whose items are made when they are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Lazy(Sequence[T]):
    """Making 100,000 tiles or ranges ahead would hold up the window."""

    def __init__(self, make: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._make, self._items = make, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, at: Any) -> Any:
        found = self._items[at]
        return Lazy(self._make, found) if isinstance(at, slice) else self._make(found)
