"""The user's settings: one versioned JSON file of keys and values."""

from __future__ import annotations

import math
import os
import threading
from pathlib import Path
from typing import Any, TypeVar

from workers.core.errors import UsageError
from workers.core.paths import config_dir
from workers.core.storage import locked, read_edited, write_versioned

FORMAT_VERSION = 1
T = TypeVar("T")


def settings_file() -> Path:
    return config_dir() / "settings.json"


class Settings:
    """JSON values by key. `get` and `set` work in memory, and any thread may call `save`."""

    def __init__(self) -> None:
        self.path = settings_file()
        self._values: dict[str, Any] = {}
        self._unsaved: dict[str, Any] = {}
        self._lock = threading.Lock()

    def load(self) -> Settings:
        """Read the file. One with a typo, or a newer one, raises, and is never written over."""
        self._values = self._read()
        return self

    def get(self, key: str, default: T) -> T:
        """The stored value, or `default` if there is none of the same type."""
        return like(self._values.get(key), default)

    def set(self, key: str, value: object) -> None:
        with self._lock:
            if self._values.get(key) != value:
                self._values[key] = self._unsaved[key] = value

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved)

    def save(self) -> None:
        """Write the keys that were set here, and keep what other processes have saved."""
        with self._lock:
            changes = dict(self._unsaved)
        if not changes:
            return
        with locked(self.path.with_suffix(".lock"), "the settings", timeout=3):
            write_versioned(self.path, FORMAT_VERSION, {"values": {**self._read(), **changes}})
        with self._lock:
            self._unsaved = {
                key: value
                for key, value in self._unsaved.items()
                if key not in changes or changes[key] is not value
            }

    def _read(self) -> dict[str, Any]:
        return read_edited(self.path, FORMAT_VERSION, "values", {})


def like(value: Any, default: T) -> T:
    """`value` if it has the type of `default`, which a file edited by hand cannot promise."""
    if type(default) is float and type(value) is int:
        value = float(value)
    return value if type(value) is type(default) else default


def number_from_environment(name: str, default: float) -> float:
    """A variable that is unset or empty gives `default`."""
    text = os.environ.get(name, "").strip()
    try:
        number = float(text or default)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise UsageError(f"{name} must be a number, 0 or more, not {text!r}.")
    return number
