"""Running a function from a user's Python file."""

from __future__ import annotations

import sys
import traceback
import types
from typing import Any

from workers.core.errors import InputError
from workers.models.cards.trust import Factory


class UserFunction:
    """Runs the very bytes that the user agreed to. Errors name the line."""

    def __init__(self, code: Factory) -> None:
        self.code = code
        self._module: types.ModuleType | None = None

    def __call__(self, *arguments: Any) -> Any:
        code = self.code
        try:
            self._module = self._module or self._load()
            return getattr(self._module, code.function)(*arguments)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {f.lineno}" for f in frames if f.filename == str(code.path)]
            where = f"{code.path}{''.join(lines[-1:])}"
            raise InputError(f"{where}: {type(error).__name__}: {error}") from error

    def _load(self) -> types.ModuleType:
        code = self.code
        module = types.ModuleType(f"framescope_factory_{code.digest}")
        module.__file__ = str(code.path)
        sys.modules[module.__name__] = module
        sys.dont_write_bytecode = True  # the user's folder is never written to
        if str(code.path.parent) not in sys.path:
            sys.path.append(str(code.path.parent))
        exec(compile(code.source, code.path, "exec", dont_inherit=True), vars(module))
        return module
