"""A card's Python code runs only after the user has agreed to that very code."""

from __future__ import annotations

import ast
import hashlib
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workers.core.paths import config_dir
from workers.core.storage import content_key, locked, read_edited, write_versioned
from workers.models.cards.schema import Card

FORMAT_VERSION = 1
_MAX_CODE_BYTES = 4 << 20


@dataclass(frozen=True)
class Factory:
    path: Path
    function: str
    source: bytes
    files: tuple[Path, ...]  # this one, and those beside it that it imports
    digest: str  # of them all


def code_keys(card: Card) -> list[str]:
    """Those of its keys that name a Python function."""
    return [k for k in card.path_keys if re.search(r"\.py:\w+$", getattr(card, k) or "")]


def agreed_code(card: Card, key: str) -> Factory:
    code = read_factory(card, key)
    if not is_trusted(code):
        raise card.refuse(
            key,
            f"this card runs the Python code in {code.path}, which you have not agreed to.",
            "Read the code. Then drop the card on the window, or run: "
            f"framescope card trust {shlex.quote(str(card.path))}",
        )
    return code


def read_factory(card: Card, key: str = "factory") -> Factory:
    """Reads the code, and does not run it."""
    name, _, function = getattr(card, key).rpartition(":")
    path = card.locate(name)
    sources: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        if (file := pending.pop()) in sources:
            continue
        if not file.is_file() or file.stat().st_size > _MAX_CODE_BYTES:
            raise card.refuse(key, f"{file} is missing, or is too large to be Python code.")
        sources[file] = file.read_bytes()
        pending += _local_imports(sources[file], file, path.parent)
    hashes = [hashlib.sha256(source).hexdigest() for source in sources.values()]
    return Factory(path, function, sources[path], tuple(sources), content_key(function, hashes))


def is_trusted(factory: Factory) -> bool:
    return factory.digest in _trusted()


def set_trusted(factory: Factory, trusted: bool) -> None:
    with locked(_record().with_suffix(".lock"), "the list of trusted code"):
        digests = _trusted() - {factory.digest} | ({factory.digest} if trusted else set())
        write_versioned(_record(), FORMAT_VERSION, {"digests": sorted(digests)})


def _record() -> Path:
    return config_dir() / "trusted-code.json"


def _trusted() -> set[str]:
    return set(map(str, read_edited(_record(), FORMAT_VERSION, "digests", list[str]())))


def _local_imports(source: bytes, file: Path, top: Path) -> list[Path]:
    modules: list[tuple[Path, str]] = []
    with suppress(SyntaxError, ValueError, RecursionError, IndexError):  # running it will say why
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules += [(top, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = file.parents[node.level - 1] if node.level else top
                modules += [(start, f"{node.module or ''}.{alias.name}") for alias in node.names]
    found = []
    for place, module in modules:
        for part in filter(None, module.split(".")):
            found += [place / f"{part}.py", place / part / "__init__.py"]
            place /= part
    return [path for path in found if path.is_file()]
